package llm

// Usage is a count of tokens. Input includes Cached and CacheWrite.
type Usage struct{ Input, Output, Cached, CacheWrite int64 }
