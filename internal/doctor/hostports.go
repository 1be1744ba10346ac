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
	"weave-cni/internal/install"
	"weave-cni/internal/inventory"
	"weave-cni/internal/node"
	"weave-cni/netutil"
)

// delTimeout is how long a DEL may take from removing a container's host ports to removing its link.
const delTimeout = 500 * time.Millisecond

// A publisher is a running container that has host ports.
type publisher struct {
	inventory.Attachment
	cached  cniconf.Cached
	portmap cniconf.Object
	ports   []portMapping
}

type portMapping struct {
	HostPort, ContainerPort int
	Protocol, HostIP        string
}

func (m portMapping) String() string {
	return fmt.Sprintf("%d/%s", m.HostPort, strings.ToLower(m.Protocol))
}

// checkHostPorts finds the rules that portmap wrote once, at ADD, and that a firewall's start or reload has removed since.
func (e *exam) checkHostPorts() (string, error) {
	publishers := e.publishers()
	dead := e.withDeadPorts(publishers)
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
		p := publisher{cached: cached, portmap: cached.Plugin(install.Portmap)}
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

func (e *exam) withDeadPorts(publishers []publisher) (dead []publisher) {
	if len(publishers) == 0 {
		return nil
	}
	// portmap uses the host's own iptables. Its CHECK misses a lost jump, and in old versions fails without IPv6.
	nat := map[bool][]string{
		false: outputLines("iptables", "--wait", "-t", "nat", "-S"), true: outputLines("ip6tables", "--wait", "-t", "nat", "-S"),
	}
	for _, p := range publishers {
		if p.portmap.Text("backend") == "nftables" || netutil.HostBackEnd() == "" {
			if e.callPortmap("CHECK", p) != nil {
				dead = append(dead, p)
			}
		} else if !p.isForwardedIn(nat) || (nat[false] == nil && !hasPortmapChain()) {
			dead = append(dead, p)
		}
	}
	return dead
}

// hasPortmapChain is all that can be told of a table that iptables cannot list, since the host has written to it with nft.
func hasPortmapChain() bool {
	tables, _ := netutil.Tables() // checkFirewall reports the error
	return slices.ContainsFunc(tables, func(t netutil.Table) bool { return slices.Contains(t.Chains(), "CNI-HOSTPORT-DNAT") })
}

// isForwardedIn takes the nat table of each family, by whether it is IPv6. A table that could not be listed is not judged.
func (p publisher) isForwardedIn(nat map[bool][]string) bool {
	addresses, _ := addressesIn(p.cached.Result)
	for ipv6, lines := range nat {
		// portmap uses the first address of each family.
		i := slices.IndexFunc(addresses, func(a podAddress) bool { return a.addr.Is6() == ipv6 })
		if i < 0 || lines == nil {
			continue
		}
		for _, base := range []string{"PREROUTING", "OUTPUT"} {
			rules := rulesFrom(lines, base)
			if slices.ContainsFunc(p.ports, func(m portMapping) bool { return m.isMissingFrom(rules, addresses[i].addr) }) {
				return false
			}
		}
	}
	return true
}

func (m portMapping) isMissingFrom(rules []string, addr netip.Addr) bool {
	if only, err := netip.ParseAddr(m.HostIP); err == nil && only.Unmap().Is6() != addr.Is6() {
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
	_, err := cniconf.Run(filepath.Join(e.Bin, install.Portmap), verb, p.cached.Request(p.portmap),
		"CNI_CONTAINERID="+p.cached.ContainerID, "CNI_IFNAME="+p.cached.IfName, "CNI_NETNS="+cmp.Or(p.cached.NetNS, os.DevNull),
		"CNI_ARGS=", "CNI_PATH="+e.Bin)
	return err
}
