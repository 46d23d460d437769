package admin

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/pgmemo/pgmemo/internal/stats"
)

const (
	sampleEvery = 2 * time.Second
	historySpan = 10 * time.Minute
)

// Sample holds the totals at one moment. Rates are the differences between samples.
type Sample struct {
	Time   time.Time `json:"time"`
	Calls  uint64    `json:"calls"`
	Reads  uint64    `json:"reads"`
	Served uint64    `json:"served"`
	// WouldServe counts the hits that shadow mode held back.
	WouldServe uint64 `json:"would_serve"`
}

// history keeps recent samples, so that charts are full when the page opens.
type history struct {
	mu      sync.Mutex
	samples []Sample
}

func (h *history) record(ctx context.Context, registry *stats.Registry) {
	ticker := time.NewTicker(sampleEvery)
	defer ticker.Stop()
	for {
		t := registry.Totals()
		h.add(Sample{time.Now(), t.Outcomes.Calls(), t.Outcomes.Reads(), t.Outcomes.Served(), t.Causes[stats.CauseShadow]})
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (h *history) add(s Sample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.samples) > int(historySpan/sampleEvery) {
		h.samples = slices.Delete(h.samples, 0, 1)
	}
	h.samples = append(h.samples, s)
}

func (h *history) recent() []Sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	return append([]Sample{}, h.samples...)
}
