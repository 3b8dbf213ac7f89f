package link

import (
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/rpc"
)

// MemoryUsage asks a gateway how full its pool is.
var MemoryUsage = rpc.Method[None, memory.Usage]{Name: "memory_usage"}
