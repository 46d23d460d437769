package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// sample is what one turn measured. Zero stands for not measured.
type sample struct {
	rate              float64 // per second
	p50, p99, longest time.Duration
	reads             readCounts
	peakRSS           int64
	cpu               float64 // share of a core
}

type readCounts struct{ served, all int64 }

func (s sample) String() string {
	return fmt.Sprintf("%s/s, p50 %s, p99 %s, hits %s", formatRate(s.rate), formatTime(s.p50), formatTime(s.p99), s.reads)
}

func (r readCounts) String() string {
	if r.all == 0 {
		return blank
	}
	return fmt.Sprintf("%.1f%%", 100*float64(r.served)/float64(r.all))
}

// summarize sorts latencies. It reports the longest only if they are complete, not sampled.
func summarize(rate float64, latencies []time.Duration, complete bool) sample {
	s := sample{rate: rate}
	if len(latencies) == 0 {
		return s
	}
	slices.Sort(latencies)
	rank := func(share float64) time.Duration { return latencies[int(math.Ceil(share*float64(len(latencies))))-1] }
	s.p50, s.p99 = rank(0.5), rank(0.99)
	if complete {
		s.longest = rank(1)
	}
	return s
}

// inSequence summarizes operations that ran one after another.
func inSequence(latencies []time.Duration) (sample, error) {
	var total time.Duration
	for _, latency := range latencies {
		total += latency
	}
	if total <= 0 {
		return sample{}, errors.New("nothing was timed")
	}
	return summarize(float64(len(latencies))/total.Seconds(), latencies, true), nil
}

// repeat runs op for the given length, and at least once. Op returns the part of its time that counts.
func repeat(ctx context.Context, length time.Duration, op func() (time.Duration, error)) (sample, error) {
	var latencies []time.Duration
	for start := time.Now(); latencies == nil || time.Since(start) < length; {
		latency, err := op()
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return sample{}, err
		}
		latencies = append(latencies, latency)
	}
	return inSequence(latencies)
}

func timed(op func() error) (time.Duration, error) {
	start := time.Now()
	err := op()
	return time.Since(start), err
}

// median takes each figure's median, except for the two that are peaks, and the reads, which add up.
// Of an even number it takes the lower middle.
func median(samples []sample) (m sample) {
	if len(samples) == 0 {
		return m
	}
	m.rate = middle(samples, func(s sample) float64 { return s.rate })
	m.p50 = middle(samples, func(s sample) time.Duration { return s.p50 })
	m.p99 = middle(samples, func(s sample) time.Duration { return s.p99 })
	m.cpu = middle(samples, func(s sample) float64 { return s.cpu })
	for _, s := range samples {
		m.longest, m.peakRSS = max(m.longest, s.longest), max(m.peakRSS, s.peakRSS)
		m.reads = readCounts{m.reads.served + s.reads.served, m.reads.all + s.reads.all}
	}
	return m
}

func middle[T cmp.Ordered](samples []sample, figure func(sample) T) T {
	sorted := slices.SortedFunc(slices.Values(samples), func(a, b sample) int { return cmp.Compare(figure(a), figure(b)) })
	return figure(sorted[(len(sorted)-1)/2])
}
