package doctor

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"

	"weave-cni/internal/node"
	"weave-cni/netutil"
)

const (
	unreachable      = "pods time out when they connect"
	nearlyCapPercent = 80
)

// checkNode looks at the bridge, forwarding and our rules.
func (e *exam) checkNode() (string, error) {
	segment, err := e.Segment()
	if err != nil {
		return "", err
	}
	bridge, err := e.Node.FindBridge(segment.Bridge)
	if err == nil {
		_, err = e.Node.Assess(segment, bridge, e.mtu(bridge))
	}
	if err == nil {
		err = e.Node.CheckRoom(bridge)
	}
	if err != nil {
		f := Finding{Failure, `plugin type="weave-net" failed (add): ` + err.Error(), err.Error(), e.command("doctor") + "   # once that is done", nil}
		if errors.Is(err, netutil.ErrNoIPTables) {
			f.Remedy = "apt-get install iptables   # or your distribution's equivalent"
		} else if _, overlap := errors.AsType[node.OverlapError](err); overlap {
			return segment.Bridge, nil // the check of routes has it
		}
		e.report(f)
		return segment.Bridge, nil
	}
	return e.checkPrepared(segment, bridge)
}

func (e *exam) mtu(bridge netutil.Link) int {
	if e.Network.MTU != 0 {
		return e.Network.MTU
	}
	mtu, _ := e.Node.DefaultMTU(bridge) // invalid settings have their own finding
	return mtu
}

func (e *exam) checkPrepared(segment node.Segment, bridge netutil.Link) (string, error) {
	ports, err := e.Node.HostVeths()
	ports = slices.DeleteFunc(ports, func(p node.HostVeth) bool { return p.Label.Bridge != segment.Bridge || len(p.Addrs()) == 0 })
	if err != nil || (len(ports) == 0 && !e.Node.IsOwnBridge(bridge)) {
		return "the first pod will set up the bridge, forwarding and rules", err
	}
	// Only what some pod has needed: after a change of range, the next ADD brings the rest.
	held, err := e.Node.Addresses(bridge)
	segment.Gateways = slices.DeleteFunc(segment.Gateways, func(gateway netip.Prefix) bool {
		return (bridge.Index == 0 || !slices.Contains(held, gateway)) &&
			!slices.ContainsFunc(ports, func(p node.HostVeth) bool { return slices.Contains(p.Label.Gateways, gateway) })
	})
	if bridge.Index != 0 && err != nil {
		return "", err
	}
	repair := func() ([]string, error) {
		needs, err := e.Node.Assess(segment, bridge, e.mtu(bridge))
		if err == nil {
			_, err = e.Node.Prepare(needs)
		}
		return did(err, "restored the bridge %s, forwarding and our rules", segment.Bridge)
	}
	for _, p := range ports {
		if bridge.Index != 0 && p.Up != (p.Master == bridge.Index) { // one that is being attached is neither
			e.report(Finding{Failure, unreachable, fmt.Sprintf("%s is down, or is not on the bridge %s", p.Name, bridge.Name), e.command("doctor --fix"), func() ([]string, error) {
				return did(e.Node.JoinBridge(p.Link, bridge, p.Label.Hairpin), "put %s back on the bridge", p.Name)
			}})
		}
	}
	if faults := e.Node.Check(segment, bridge); faults != nil {
		for fault := range strings.SplitSeq(faults.Error(), "\n") {
			e.report(Finding{Failure, unreachable, fault, e.command("doctor --fix"), repair})
			repair = nil // one mends all
		}
	}
	return "the bridge " + segment.Bridge + ", forwarding and our rules", nil
}

func (e *exam) checkMTU() (string, error) {
	const symptom = "small requests work, and large transfers hang"
	bridge, err := e.Node.FindBridge(e.Network.Bridge)
	if err != nil {
		return "there is no bridge", nil //nolint:nilerr // the node's check reports it
	}
	mtu := e.mtu(bridge)
	setBridge := func(to int) string { return fmt.Sprintf("ip link set %s mtu %d", bridge.Name, to) }
	if bridge.Index != 0 && bridge.MTU != mtu {
		e.report(Finding{Warning, symptom, fmt.Sprintf("the configuration has mtu %d, but the bridge %s has %d", mtu, bridge.Name, bridge.MTU), setBridge(mtu), nil})
	}
	if uplink, _ := e.Node.Uplink(); uplink.Index != 0 && uplink.MTU < mtu && !e.Settings.Cluster { // the tunnel may use another link
		remedy := setBridge(uplink.MTU) + "   # then restart the pods"
		if e.Network.MTU != 0 && e.Ours != nil {
			remedy = edit(e.Ours.Path)
		}
		e.report(Finding{Warning, symptom, fmt.Sprintf("pods get MTU %d, but the default route's link %s has %d", mtu, uplink.Name, uplink.MTU), remedy, nil})
	}
	pods := map[string]string{}
	attachments, _ := e.attachments() // only for their names
	for _, a := range attachments {
		pods[a.HostLink] = a.Pod
	}
	ports, err := e.Node.HostVeths()
	for _, p := range ports {
		if p.Master == bridge.Index && bridge.Index != 0 && p.MTU != bridge.MTU {
			e.report(Finding{
				Warning, symptom, fmt.Sprintf("%s has MTU %d, but the bridge %s has %d", p.Name, p.MTU, bridge.Name, bridge.MTU),
				restartCommand(pods[p.Name], "the container "+quote(p.Label.ContainerID)), nil,
			})
		}
	}
	return strconv.Itoa(mtu), err
}

func (e *exam) checkNeighbours() (string, error) {
	summary := "the limits are not visible from this network namespace"
	for _, table := range []struct {
		family, statistics string
		id                 int
	}{{"ipv6", "ndisc_cache", netlink.FAMILY_V6}, {"ipv4", "arp_cache", netlink.FAMILY_V4}} {
		text, _ := e.Node.Sysctl(table.family + "/neigh/default/gc_thresh3")
		limit, err := strconv.Atoi(text)
		if err != nil {
			continue
		}
		entries := countNeighbours(table.statistics, table.id)
		summary = fmt.Sprintf("%d of %d entries", entries, limit)
		if entries*100 >= limit*nearlyCapPercent {
			e.report(Finding{
				Warning, "neighbour table overflow, or: No buffer space available",
				fmt.Sprintf("the %s neighbour table is near its cap: %s", table.family, summary),
				fmt.Sprintf("sysctl -w net.%[1]s.neigh.default.gc_thresh2=%[2]d net.%[1]s.neigh.default.gc_thresh3=%[3]d", table.family, 4*limit, 8*limit), nil,
			})
		}
	}
	return summary, nil
}

// countNeighbours prefers the kernel's own count, since the cap is on all namespaces together.
func countNeighbours(statistics string, family int) int {
	data, _ := os.ReadFile("/proc/net/stat/" + statistics)
	_, rows, _ := strings.Cut(string(data), "\n")
	first, _, _ := strings.Cut(rows, " ")
	if entries, err := strconv.ParseInt(first, 16, 32); err == nil {
		return int(entries)
	}
	own, _ := netlink.NeighList(0, family) // a partial list will do
	return len(own)
}
