package compat

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestAnAddressIsReachedAtOnceWhicheverReleaseHadItLast(t *testing.T) {
	n, c := harness.NewNode(t), harness.Conf(`"ipam": {"subnet": "10.1.0.0/24", "rangeEnd": "10.1.0.3"}`)
	n.Attach(c) // a bridge that loses its last port empties the host's cache
	ours, released := harness.PluginDir(), harness.ReleasedDir()
	for _, build := range []struct{ add, del string }{
		{ours, ours}, {released, released}, {ours, ours}, {released, ours}, {ours, released}, {ours, ours},
	} {
		p := n.NewPod()
		n.Programs = build.add
		added := n.Call("ADD", c, p).OK()
		n.Self().ReachPod(p)
		n.Programs = build.del
		n.Call("DEL", c.After(added), p).OK()
		n.WantAttached(1, 1)
	}
}
