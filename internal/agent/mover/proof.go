package mover

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"weave-cni/internal/agent/paths"
	"weave-cni/internal/api"
)

// So many peers, and pods on each, are pinged. Every peer's tunnel is probed besides.
const witnessNodes, witnessPods = 8, 4

// A proof is a node's switch, from the first ping until the last.
type proof struct {
	isSending bool
	witnesses []witness
	verdict   string // why the node has switched back; it stays until the order changes, so that traffic does not flap
}

// A witness is an address on another node that answered before the switch.
type witness struct {
	node string
	addr netip.Addr
}

// prove returns the zero value once the node has switched. It sends no traffic through a tunnel before that has been seen to work.
func (m *controller) prove() api.Move {
	routed := m.in.Datapath.Value()
	switch {
	case m.proof.verdict != "":
		return api.Move{Failure: m.proof.verdict}
	case !routed.InSync || routed.Stage.Sending != m.proof.isSending:
		return api.Move{Waiting: "its routes"}
	case m.proof.isSending:
		if lost := m.findLost(false); lost != nil {
			m.proof = proof{verdict: fmt.Sprintf("%s on %s stopped answering when this node switched, so it has switched back",
				lost.addr, lost.node)}
			return api.Move{Failure: m.proof.verdict}
		}
		return api.Move{}
	}
	listeners, told := m.checkTunnels(routed.Paths)
	if told != (api.Move{}) {
		return told
	}
	if err := m.checkSettings(); err != nil { // they may have changed since the start
		return api.Move{Failure: err.Error()}
	}
	m.proof.witnesses, _ = m.pingAll(pickWitnesses(listeners), false)
	if lost := m.findLost(true); lost != nil {
		return api.Move{Failure: fmt.Sprintf("%s on %s answers through %s, and not through our tunnel: "+
			"a firewall on that node drops what is forwarded from the tunnel", lost.addr, lost.node, api.NetworkTitle(m.config.MoveFrom))}
	}
	m.proof.isSending = true
	return api.Move{Waiting: "its routes"}
}

// checkTunnels returns the paths to the peers that listen, once the probes have passed on all of them.
func (m *controller) checkTunnels(all []paths.Path) (listeners []paths.Path, told api.Move) {
	for _, path := range all {
		if n := m.in.Nodes.Get(path.Name); n == nil || !n.Published.Move.HasReached(api.MoveListening) {
			continue
		}
		switch path = path.Probed(m.in.Probes.Value()); {
		case path.State == api.Failed && (path.Lasting || path.Kind == paths.None):
			return nil, api.Move{Failure: "it does not reach " + path.Name + ": " + path.Cause}
		case path.State != api.Established:
			told.Waiting = "its probes of the other nodes"
		}
		listeners = append(listeners, path)
	}
	return listeners, told
}

func pickWitnesses(listeners []paths.Path) (witnesses []witness) {
	for i := 0; i < len(listeners); i += max(1, len(listeners)/witnessNodes) {
		path := listeners[i]
		pods := slices.DeleteFunc(slices.Clone(path.Published.OldAddrs), func(a netip.Addr) bool {
			return slices.Contains(path.Published.Gateways, a)
		})
		for _, addr := range append(pods[:min(len(pods), witnessPods)], path.Target.Gateway) {
			witnesses = append(witnesses, witness{path.Name, addr})
		}
	}
	return witnesses
}

// findLost returns a witness that is silent twice, though its pod is still there.
func (m *controller) findLost(byTunnel bool) *witness {
	_, silent := m.pingAll(m.proof.witnesses, byTunnel)
	_, silent = m.pingAll(silent, byTunnel)
	if byTunnel { // a policy may have begun to bite
		var denied []witness
		silent, denied = m.pingAll(silent, false)
		m.proof.witnesses = slices.DeleteFunc(m.proof.witnesses, func(w witness) bool { return slices.Contains(denied, w) })
	}
	for _, w := range silent {
		if n := m.in.Nodes.Get(w.node); n != nil && slices.Contains(n.Published.OldAddrs, w.addr) {
			return &w
		}
	}
	return nil
}

func (m *controller) pingAll(witnesses []witness, byTunnel bool) (answering, silent []witness) {
	answers := make([]bool, len(witnesses))
	var pings sync.WaitGroup
	for i, w := range witnesses {
		pings.Go(func() { answers[i] = m.node.Ping(w.addr, byTunnel) })
	}
	pings.Wait()
	for i, w := range witnesses {
		if answers[i] {
			answering = append(answering, w)
		} else {
			silent = append(silent, w)
		}
	}
	return answering, silent
}
