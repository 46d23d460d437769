package cli

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// limitMemory has the collector keep resident memory under 1.5 times the cache's size plus 64 MB,
// until ctx ends. GOMEMLIMIT overrides it.
func limitMemory(ctx context.Context, cacheSize int64) {
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		debug.SetMemoryLimit(memoryLimit(cacheSize, memoryInUse()))
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// memoryLimit rises above the budget only when thousands of clients really need more:
// a limit below what is in use would have the collector run without pause.
func memoryLimit(cacheSize, inUse int64) int64 {
	// The rest of the 64 MB is the program's code and the SQL parser, which Go does not count.
	const allowance = 24 << 20
	return max(cacheSize+cacheSize/2+allowance, inUse+inUse/5)
}

// memoryInUse is the Go runtime's memory without what a collection would free.
func memoryInUse() int64 {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"},
		{Name: "/memory/classes/heap/stacks:bytes"},
		{Name: "/memory/classes/metadata/other:bytes"},
	}
	metrics.Read(samples)
	var sum uint64
	for _, s := range samples {
		sum += s.Value.Uint64()
	}
	return int64(sum)
}
