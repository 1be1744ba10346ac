package paths

import (
	"time"

	"weave-cni/internal/api"
)

// A LinkResult is the outcome of the probes that go to a peer over the link, with no tunnel, whichever path it has.
type LinkResult struct {
	Passed   bool // packets from pod addresses have passed both ways
	Repeated bool // they have not, twice in a row
	OneWay   bool // they pass from the peer, which therefore cannot tell that anything is wrong
}

// LinkProbes are the latest of those, by the peer's name.
type LinkProbes map[string]LinkResult

// chooseDirect takes the tunnel out of a clear path, while the link carries pods' packets.
func (m *memory) chooseDirect(now time.Time, path *Path, link LinkProbes, self string) {
	if !path.MayBeDirect || path.Kind != VXLAN {
		m.link = damper{down: true}
		return
	}
	result, probed := link[path.Name]
	failing := result.Repeated || lists(path.Published.Detours, self)
	switch {
	case failing:
		m.link.fail(now)
	case result.Passed:
		m.link.pass(now)
	case probed:
		m.link.doubt()
	}
	path.detour = result.Repeated && result.OneWay
	if !m.link.down {
		path.Kind = Direct
	} else if failing && path.Note == "" {
		path.Note = api.NotDirect + ": probes from pod addresses do not pass on the link"
	}
}
