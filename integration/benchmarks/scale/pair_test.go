//go:build e2e

package scale

import (
	"encoding/binary"
	"errors"
	"net"
	"time"

	"weave-cni/integration/harness"
)

// The server listens on both. Its policy, the gate, lets clients in on one.
const usualPort, otherPort = 7000, 7001

// A pair is two pods of one team, between which changes are timed: from the write to the API until a new flow's packet arrives.
type pair struct {
	*node
	client, server *pod
	listeners      map[int]*net.UDPConn
	openPort       int
	flows          uint16
}

func newPair(n *node, gated bool) *pair {
	p := &pair{node: n, openPort: usualPort}
	p.client, p.server = p.runClient(), n.runPod(namespace(n.serverNamespace()), harness.Labels{"role": "server"})
	p.listeners = map[int]*net.UDPConn{usualPort: p.server.ListenUDP(usualPort), otherPort: p.server.ListenUDP(otherPort)}
	if gated {
		p.setGate(usualPort)
		p.awaitClosed(otherPort)
	}
	p.awaitOpen(p.client)
	return p
}

func (p *pair) runClient() *pod {
	return p.runPod(namespace(p.clientNamespace()), harness.Labels{"probe": "yes"})
}

func (p *pair) setGate(port int) {
	p.openPort = port
	p.api.Put("networkpolicies", newPolicy(p.server.object.Namespace, "gate", `{"podSelector": {"matchLabels": {"role": "server"}},
		"policyTypes": ["Ingress"], "ingress": [{"ports": [{"protocol": "UDP", "port": %d}],
		"from": [{"namespaceSelector": {"matchLabels": {"team": %q}}, "podSelector": {"matchLabels": {"probe": "yes"}}}]}]}`,
		port, team(p.clientNamespace())))
}

// arrives sends the one datagram of a new flow.
func (p *pair) arrives(from *pod, port int, wait time.Duration) bool {
	const firstSourcePort, sourcePorts = 10000, 50000
	p.flows = (p.flows + 1) % sourcePorts
	from.Do(func() {
		source := &net.UDPAddr{Port: firstSourcePort + int(p.flows)}
		conn, err := net.DialUDP("udp4", source, &net.UDPAddr{IP: p.server.Addrs[0].AsSlice(), Port: port})
		p.Must(err)
		_, err = conn.Write(binary.BigEndian.AppendUint16(nil, p.flows))
		p.Must(errors.Join(err, conn.Close()))
	})
	listener, flow := p.listeners[port], make([]byte, 2)
	p.Must(listener.SetReadDeadline(time.Now().Add(wait)))
	for {
		if _, err := listener.Read(flow); err != nil || binary.BigEndian.Uint16(flow) == p.flows {
			return err == nil
		}
	}
}

func (p *pair) awaitOpen(from *pod) time.Duration {
	return p.until("a client reaches the server", 0, func() bool { return p.arrives(from, p.openPort, 5*time.Millisecond) })
}

func (p *pair) awaitClosed(port int) {
	p.until("the client is kept out", 5*time.Millisecond, func() bool { return !p.arrives(p.client, port, 100*time.Millisecond) })
}

// timeOpenings times only the changes that let the client in, since it takes a wait to know that a packet was dropped.
func (p *pair) timeOpenings(count int, shut, open func()) (took harness.Samples) {
	for i := range count {
		port := p.openPort
		shut()
		p.awaitClosed(port)
		time.Sleep(time.Duration(i*37%200) * time.Millisecond) // out of step with any timer of the agent's
		open()
		took = append(took, p.awaitOpen(p.client))
	}
	return took
}

// moveGate opens the port that is closed, and closes the other.
func (p *pair) moveGate() { p.setGate(usualPort + otherPort - p.openPort) }

func (p *pair) timePolicyChanges(count int) harness.Samples {
	return p.timeOpenings(count, p.moveGate, p.moveGate)
}

func (p *pair) timeLabelChanges(count int) harness.Samples {
	label := func(value string) func() {
		return func() {
			p.client.object.Labels["probe"] = value
			p.api.Put("pods", p.client.object)
		}
	}
	return p.timeOpenings(count, label("no"), label("yes"))
}

// timeNamespaceChanges takes the client's namespace out of its team, and back in.
func (p *pair) timeNamespaceChanges(count int) harness.Samples {
	moveTo := func(team string) func() {
		return func() { p.api.Put("namespaces", newNamespace(p.client.object.Namespace, team)) }
	}
	return p.timeOpenings(count, moveTo("none"), moveTo(team(p.clientNamespace())))
}

// timeNewPod returns the time of an ADD, and that from its end until the pod's first packet arrives.
func (p *pair) timeNewPod() (add, firstPacket time.Duration) {
	client := p.runClient()
	defer p.deletePod(client)
	return client.add, p.awaitOpen(client)
}

func (p *pair) timeNewPods(count int) (firstPackets harness.Samples) {
	for i := range count {
		_, took := p.timeNewPod()
		firstPackets = append(firstPackets, took)
		time.Sleep(time.Duration(200+i*137%500) * time.Millisecond)
	}
	return firstPackets
}
