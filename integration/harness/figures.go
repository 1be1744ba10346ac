package harness

import (
	"slices"
	"time"
)

// Samples are the times that a benchmark has measured.
type Samples []time.Duration

// Quantile is in milliseconds.
func (s Samples) Quantile(q float64) float64 {
	return slices.Sorted(slices.Values(s))[int(q*float64(len(s)-1)+0.5)].Seconds() * 1000
}

// Verdict is the word that a benchmark prints after a target.
func Verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}
