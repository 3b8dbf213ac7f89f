package media

import "testing"

func TestWhatIsJSON(t *testing.T) {
	for contentType, want := range map[string][3]bool{
		"Application/JSON ; charset=utf-8": {true, false, true},
		"text/json":                        {true, false, true},
		"application/vnd.api+json":         {true, false, true},
		"application/x-amz-json-1.1":       {true, false, true},
		"application/x-ndjson":             {false, true, true},
		"application/jsonl":                {false, true, true},
		"application/json-seq":             {false, false, true},
		"text/plain; name=a+json":          {},
		"":                                 {},
	} {
		typ := Type(contentType)
		if got := [3]bool{IsJSON(typ), IsJSONLines(typ), MayBeJSON(typ)}; got != want {
			t.Errorf("%q: got %v, want %v", contentType, got, want)
		}
	}
}
