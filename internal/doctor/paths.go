package doctor

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"weave-cni/internal/api"
	"weave-cni/internal/node"
	"weave-cni/internal/usertext"
)

const (
	setVariable  = "kubectl set env -n kube-system daemonset/weave-net "
	rereadSecret = "kubectl rollout restart -n kube-system daemonset/weave-net   # an agent reads the Secret only when it starts"
	// maxNamed bounds the peers that share one finding.
	maxNamed = 5
)

// checkWireGuardGo looks at the link, since it is the agent's absence that matters.
func (e *exam) checkWireGuardGo() {
	if link, _ := e.Node.Link(node.EncryptedTunnel); link.Kind == "tuntap" && link.Up && !link.Running {
		e.fail(unreachable+" to pods on other nodes", "no agent holds "+link.Name+", and on this node the agent carries the encrypted "+
			"traffic itself, with wireguard-go; nothing leaves in the clear meanwhile", agentLog)
	}
}

// checkEncryption reports what is weaker than a password suggests.
func (e *exam) checkEncryption(agent api.Report) {
	if agent.Encryption.Userspace {
		e.warn("traffic to other nodes stops whenever the agent does, as during an update",
			"the kernel had no WireGuard, so the agent encrypts with wireguard-go, which is slower too",
			"modprobe wireguard && ip link delete "+node.EncryptedTunnel+"   # Linux has it since 5.6; the agent makes the link again")
	}
	if agent.Encryption.PreviousPassword {
		e.advise("the previous password still lets a node join; once every agent has the new one, remove it and restart them",
			`kubectl patch secret -n kube-system weave-passwd -p '{"data": {"previous": null}}'`)
	}
	if agent.Encryption.Mode != api.EncryptionOptional {
		return
	}
	inClear := peersByNote(agent.Peers, api.NotEncrypted)
	for _, group := range inClear {
		e.warn("traffic to pods on "+group.names()+" is in the clear", group.names()+": "+group.note(),
			e.command("status connections")+"   # once the update has finished, and the port is open in both directions")
	}
	if len(inClear) == 0 && agent.Count(api.Established) == len(agent.Peers) {
		e.advise("encryption is optional, so this node accepts packets in the clear; once every node's doctor says this, require it",
			setVariable+"WEAVE_ENCRYPTION=required")
	}
}

func (e *exam) checkDirectRouting(agent api.Report) {
	if peers := agent.Advice.DirectRouting; len(peers) > 0 && agent.Move.State == "" {
		e.advise("direct routing would work, and is faster: the link carries pods' addresses to "+strings.Join(peers, ", "),
			setVariable+"WEAVE_DIRECT_ROUTING=1")
	}
	if !agent.DirectRouting {
		return
	}
	for _, group := range peersByNote(agent.Peers, api.NotDirect) {
		e.advise(group.names()+": "+group.note()+"; a cloud may check addresses, or a firewall drop pings", e.command("status connections"))
	}
	// The probes go to the node's gateway, and so do not meet a forward chain.
	for _, c := range foreignForwardChains() {
		if !c.DropsByDefault && c.Table != "firewalld" {
			continue
		}
		var ranges []netip.Prefix
		for _, r := range agent.Ranges {
			ranges = append(ranges, r.CIDR)
		}
		const text = "the nftables table %s %s refuses forwarded packets by default; direct routing needs it to accept those from %s"
		e.advise(fmt.Sprintf(text, c.Family, c.Table, usertext.Join(ranges, " and ")),
			fmt.Sprintf("nft list table %s %s", c.Family, quote(c.Table)))
	}
}

// A peerGroup is the peers that share a finding.
type peerGroup struct{ peers []api.Peer }

func peersWhere(peers []api.Peer, match func(api.Peer) bool) peerGroup {
	return peerGroup{slices.DeleteFunc(slices.Clone(peers), func(p api.Peer) bool { return !match(p) })}
}

func (g peerGroup) note() string { return g.peers[0].Note }

func (g peerGroup) names() string {
	var names []string
	for _, peer := range g.peers[:min(len(g.peers), maxNamed)] {
		names = append(names, peer.Node)
	}
	if len(g.peers) > maxNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), len(g.peers)-maxNamed)
	}
	return strings.Join(names, ", ")
}

// peersByNote groups those whose note starts with the words, and that can have pods.
func peersByNote(peers []api.Peer, words string) (groups []peerGroup) {
	for _, peer := range peers {
		grouped := slices.ContainsFunc(groups, func(g peerGroup) bool { return g.note() == peer.Note })
		if strings.HasPrefix(peer.Note, words) && len(peer.Blocks) > 0 && !grouped {
			groups = append(groups, peersWhere(peers, func(p api.Peer) bool { return p.Note == peer.Note && len(p.Blocks) > 0 }))
		}
	}
	return groups
}
