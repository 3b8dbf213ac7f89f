package link

import "github.com/weirproject/weir/pkg/internal/base/rpc"

// Placeholders lists all that a sandbox's lineage has been given, so that an image can be rid of them.
var Placeholders = rpc.Method[string, []string]{Name: "placeholders", Limit: large}
