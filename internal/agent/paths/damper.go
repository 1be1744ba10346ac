package paths

import "time"

const (
	// A way must work for minHold before traffic returns to it. Each relapse doubles that, up to maxHold.
	minHold, maxHold = 15 * time.Second, 5 * time.Minute
	// relapseWithin is how long a way must have worked for a failure to count as its first.
	relapseWithin = 10 * time.Minute
)

// A damper says whether a way is down. It is quick to say so and slow to take it back, so that paths do not flap.
type damper struct {
	down         bool
	hold         time.Duration
	passingSince time.Time
	upSince      time.Time
}

func (d *damper) fail(now time.Time) {
	switch {
	case d.down:
	case now.Sub(d.upSince) < relapseWithin:
		d.hold = min(max(2*d.hold, minHold), maxHold)
	default:
		d.hold = minHold
	}
	d.down, d.passingSince = true, time.Time{}
}

// doubt starts the hold again, and leaves a way that is up as it is.
func (d *damper) doubt() { d.passingSince = time.Time{} }

func (d *damper) pass(now time.Time) {
	if d.passingSince.IsZero() {
		d.passingSince = now
	}
	if d.down && now.Sub(d.passingSince) >= d.hold {
		d.down, d.upSince = false, now
	}
}

// release ends the hold, when there is no working detour to stay on.
func (d *damper) release() { d.down = false }
