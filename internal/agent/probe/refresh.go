package probe

import (
	"time"

	"weave-cni/internal/agent/paths"
	"weave-cni/internal/agent/reconcile"
)

// A refresh is how far the probes have come since a call to Refresh.
type refresh struct {
	asked        time.Time
	probed, left int
}

// Refresh has the peers probed now, and waits for the results. It returns how many it has left out, as it must in a large cluster.
func (p *Prober) Refresh() (unprobed int) {
	const enough, refreshTimeout = 4 * perRound, 8 * time.Second // that is time to find a path's MTU
	now := time.Now()
	p.asked.Store(&now)
	p.Loop.Trigger(0)
	for ; p.in.Load().Active(); time.Sleep(reconcile.Settle) {
		progress := p.progress.Load()
		if progress == nil || progress.asked.Before(now) {
			progress = &refresh{left: len(p.in.Load().Paths)}
		}
		if progress.left == 0 || progress.probed >= enough || time.Since(now) > refreshTimeout {
			return progress.left
		}
	}
	return 0
}

func (p *Prober) countSince(all []paths.Path, asked time.Time) *refresh {
	progress := &refresh{asked: asked}
	for _, path := range all {
		if r := p.records[path.Target]; r != nil && !r.finished.Before(asked) {
			progress.probed++
		} else if path.Target != (paths.Target{}) {
			progress.left++
		}
	}
	return progress
}
