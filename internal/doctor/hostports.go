package doctor

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"weave-cni/internal/cniconf"
	"weave-cni/internal/hostport"
	"weave-cni/internal/inventory"
	"weave-cni/internal/node"
)

// delTimeout is how long a DEL may take from removing a container's host ports to removing its link.
const delTimeout = 500 * time.Millisecond

// A publisher is a running container that has host ports.
type publisher struct {
	inventory.Attachment
	cached  cniconf.Cached
	portmap cniconf.Object
	ports   []hostport.Port
}

func (p publisher) container() hostport.Container {
	return hostport.Container{Network: p.cached.NetworkName, ID: p.cached.ContainerID}
}

// checkHostPorts finds the rules that portmap wrote once, at ADD, and that a firewall's start or reload has removed since.
func (e *exam) checkHostPorts() (string, error) {
	e.checkPortmap()
	publishers := e.publishers()
	mappings := hostport.List()
	e.checkStaleMappings(mappings, publishers)
	dead := e.withDeadPorts(publishers, mappings)
	if len(dead) > 0 {
		time.Sleep(delTimeout)
	}
	for _, p := range slices.DeleteFunc(dead, e.hasStopped) {
		who := cmp.Or(p.Pod, p.Container)
		cause := fmt.Sprintf("%s has lost the rules for its host ports %v, as happens when a firewall starts or reloads", who, p.ports)
		remedy := e.command("doctor --fix") + "   # or " + restartCommand(p.Pod, "the container "+quote(p.Container))
		e.report(Finding{Failure, "host ports do not answer", cause, remedy, func() ([]string, error) {
			return repaired(e.restorePorts(p), "restored the host ports %v of %s", p.ports, who)
		}})
	}
	return fmt.Sprintf("containers that have some, by %s: %d", cniconf.CacheDir, len(publishers)), nil
}

// publishers reads the runtimes' cache, which alone knows the ports. It holds stale entries too, so each must match an attachment.
func (e *exam) publishers() (all []publisher) {
	attachments, _ := e.attachments() // checkLeases reports the error
	for _, cached := range e.Cached() {
		p := publisher{cached: cached, portmap: cached.Plugin(cniconf.WeavePortmap)}
		if p.portmap == nil {
			p.portmap = cached.Plugin(cniconf.Portmap)
		}
		_ = json.Unmarshal(cached.CapabilityArgs["portMappings"], &p.ports) // most containers have none
		key := node.Identify(cached.NetworkName, cached.ContainerID, cached.IfName)
		addresses, _ := addressesIn(cached.Result)
		i := slices.IndexFunc(attachments, func(a inventory.Attachment) bool {
			return a.Key() == key && a.State == inventory.Attached && len(addresses) > 0 && slices.Contains(a.Addresses, addresses[0].addr)
		})
		known := slices.ContainsFunc(all, func(other publisher) bool { return other.Key() == key })
		if i >= 0 && !known && len(p.ports) > 0 && string(p.portmap.Object("capabilities")["portMappings"]) == "true" {
			p.Attachment = attachments[i]
			all = append(all, p)
		}
	}
	return all
}

func (e *exam) withDeadPorts(publishers []publisher, mappings []hostport.Mapping) (dead []publisher) {
	if len(publishers) == 0 {
		return nil
	}
	// portmap uses the host's own iptables. Its CHECK misses a lost jump, and in old versions fails without IPv6.
	nat := map[bool][]string{
		false: outputLines("iptables", "--wait", "-t", "nat", "-S"), true: outputLines("ip6tables", "--wait", "-t", "nat", "-S"),
	}
	for _, p := range publishers {
		own := slices.DeleteFunc(slices.Clone(mappings), func(m hostport.Mapping) bool { return !p.container().Owns(m) })
		works := p.isMappedBy(own)
		if works && slices.ContainsFunc(own, hostport.Mapping.InOwnTable) {
			works = e.callPortmap("CHECK", p) == nil
		} else if works {
			works = p.isForwardedIn(nat)
		}
		if !works {
			dead = append(dead, p)
		}
	}
	return dead
}

// isMappedBy is all that can be told of a table that iptables cannot list, since the host has written to it with nft.
func (p publisher) isMappedBy(mappings []hostport.Mapping) bool {
	for _, addr := range p.targets() {
		for _, port := range p.ports {
			maps := func(m hostport.Mapping) bool { return m.To == addr && m.Overlaps(port) }
			if port.AppliesTo(addr) && !slices.ContainsFunc(mappings, maps) {
				return false
			}
		}
	}
	return true
}

// targets returns the addresses that portmap uses: the first of each family.
func (p publisher) targets() (first []netip.Addr) {
	addresses, _ := addressesIn(p.cached.Result)
	for _, a := range addresses {
		if !slices.ContainsFunc(first, func(addr netip.Addr) bool { return addr.Is6() == a.addr.Is6() }) {
			first = append(first, a.addr)
		}
	}
	return first
}

// isForwardedIn takes the nat table of each family, by whether it is IPv6. A table that could not be listed is not judged.
func (p publisher) isForwardedIn(nat map[bool][]string) bool {
	for _, addr := range p.targets() {
		lines := nat[addr.Is6()]
		if lines == nil || !slices.ContainsFunc(p.ports, func(port hostport.Port) bool { return port.AppliesTo(addr) }) {
			continue
		}
		for _, base := range []string{"PREROUTING", "OUTPUT"} {
			rules := rulesFrom(lines, base)
			if slices.ContainsFunc(p.ports, func(port hostport.Port) bool { return isMissingFrom(rules, port, addr) }) {
				return false
			}
		}
		if lacksMasquerade(lines) {
			return false
		}
	}
	return true
}

// lacksMasquerade reports whether portmap marks hairpin and localhost connections in vain.
func lacksMasquerade(nat []string) bool {
	has := func(rules []string, text string) bool {
		return slices.ContainsFunc(rules, func(rule string) bool { return strings.Contains(rule, text) })
	}
	return has(nat, " -j CNI-HOSTPORT-SETMARK") && (len(rulesOf(nat, "CNI-HOSTPORT-SETMARK")) == 0 ||
		!has(rulesFrom(nat, "POSTROUTING"), " -j CNI-HOSTPORT-MASQ") || len(rulesOf(nat, "CNI-HOSTPORT-MASQ")) == 0)
}

func isMissingFrom(rules []string, m hostport.Port, addr netip.Addr) bool {
	if !m.AppliesTo(addr) {
		return false
	}
	ending := fmt.Sprintf(" --dport %d -j DNAT --to-destination %s", m.HostPort, netip.AddrPortFrom(addr, uint16(m.ContainerPort)))
	return !slices.ContainsFunc(rules, func(rule string) bool { return strings.HasSuffix(rule, ending) })
}

func (e *exam) hasStopped(p publisher) bool {
	_, uncached := os.Stat(p.cached.Path)
	_, unlinked := e.Node.FindHostVeth(p.Key())
	return uncached != nil || unlinked != nil
}

// restorePorts repeats portmap's ADD, after a DEL, since what is left of its rules could be in the wrong order or doubled.
func (e *exam) restorePorts(p publisher) error {
	_ = e.callPortmap("DEL", p) // ADD reports whatever is wrong
	err := e.callPortmap("ADD", p)
	if e.hasStopped(p) { // its own DEL may have come before our ADD
		return e.callPortmap("DEL", p)
	}
	return err
}

func (e *exam) callPortmap(verb string, p publisher) error {
	// portmap needs the variable CNI_NETNS, but never enters the namespace. Old caches do not have it.
	_, err := cniconf.Run(filepath.Join(e.Bin, p.portmap.Text("type")), verb, p.cached.Request(p.portmap),
		"CNI_CONTAINERID="+p.cached.ContainerID, "CNI_IFNAME="+p.cached.IfName, "CNI_NETNS="+cmp.Or(p.cached.NetNS, os.DevNull),
		"CNI_ARGS=", "CNI_PATH="+e.Bin)
	return err
}
