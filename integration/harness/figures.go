package harness

import (
	"slices"
	"time"
)

type Samples []time.Duration

func (s Samples) Quantile(q float64) float64 {
	return slices.Sorted(slices.Values(s))[int(q*float64(len(s)-1)+0.5)].Seconds() * 1000
}

func Verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}
