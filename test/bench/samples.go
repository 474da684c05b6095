package main

import (
	"slices"
	"time"
)

type samples []time.Duration

// percentile is by nearest rank, so it is always a time that was measured. It
// is zero when there are none.
func (s samples) percentile(p int) time.Duration {
	if len(s) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(s))[(len(s)*p+99)/100-1]
}

func (s samples) total() (sum time.Duration) {
	for _, d := range s {
		sum += d
	}
	return sum
}
