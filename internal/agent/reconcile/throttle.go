package reconcile

import "time"

// maxPause is short enough for repairs to stay timely.
const maxPause = 3 * time.Second

// A Throttle limits the share of a core that recurring work takes, by pausing in proportion to the work.
type Throttle struct{ until time.Time }

// Pause starts a pause that is factor times as long as the work since start took.
func (t *Throttle) Pause(start time.Time, factor int) {
	t.until = time.Now().Add(min(maxPause, time.Duration(factor)*time.Since(start)))
}

// Remaining returns what is left of the pause, or 0.
func (t *Throttle) Remaining() time.Duration { return max(0, time.Until(t.until)) }
