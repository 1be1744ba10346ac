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
	unreachable             = "pods time out when they connect"
	addFailed               = `plugin type="weave-net" failed (add): `
	neighbourWarningPercent = 80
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
	switch _, overlap := errors.AsType[node.OverlapError](err); {
	case err == nil:
		return e.checkBridgeAndRules(segment, bridge)
	case errors.Is(err, netutil.ErrNoIPTables):
		e.fail(addFailed+err.Error(), err.Error(), "apt-get install iptables   # or your distribution's equivalent")
	case !overlap && errors.Is(err, node.ErrConflict) && e.Ours != nil:
		e.fail(addFailed+err.Error(), err.Error(), edit(e.Ours.Path))
	case !overlap: // checkRoutes reports an overlap
		e.fail(addFailed+err.Error(), err.Error(), e.runAgain())
	}
	return segment.Bridge, nil
}

func (e *exam) mtu(bridge netutil.Link) int {
	mtu, _ := e.Node.PodMTU(e.Network.MTU, bridge) // invalid settings have their own finding
	return mtu
}

// checkBridgeAndRules checks that what earlier ADDs set up is still there.
func (e *exam) checkBridgeAndRules(segment node.Segment, bridge netutil.Link) (string, error) {
	veths, err := e.Node.HostVeths()
	veths = slices.DeleteFunc(veths, func(v node.HostVeth) bool { return v.Label.Bridge != segment.Bridge || len(v.Addrs()) == 0 })
	if err != nil || (len(veths) == 0 && !e.Node.IsOwnBridge(bridge)) {
		return "the first pod will set up the bridge, forwarding and rules", err
	}
	// Expect only the gateways that some pod has used. After a change of range, the next ADD adds the new ones.
	assigned, err := e.Node.Addresses(bridge)
	segment.Gateways = slices.DeleteFunc(segment.Gateways, func(gateway netip.Prefix) bool {
		return (bridge.Index == 0 || !slices.Contains(assigned, gateway)) &&
			!slices.ContainsFunc(veths, func(v node.HostVeth) bool { return slices.Contains(v.Label.Gateways, gateway) })
	})
	if bridge.Index != 0 && err != nil {
		return "", err
	}
	repair := func() ([]string, error) {
		needs, err := e.Node.Assess(segment, bridge, e.mtu(bridge))
		if err == nil {
			_, err = e.Node.Prepare(needs)
		}
		return repaired(err, "restored the bridge %s, forwarding and our rules", segment.Bridge)
	}
	for _, v := range veths {
		onBridge := v.Master == bridge.Index
		if bridge.Index != 0 && (v.Up != onBridge || (!onBridge && wasConnected(v.Link))) {
			cause := fmt.Sprintf("%s is down, or is not on the bridge %s", v.Name, bridge.Name)
			e.report(Finding{Failure, unreachable, cause, e.command("doctor --fix"), func() ([]string, error) {
				return repaired(e.Node.JoinBridge(v.Link, bridge, v.Label.Hairpin), "put %s back on the bridge", v.Name)
			}})
		}
	}
	if faults := e.Node.Check(segment, bridge); faults != nil {
		for fault := range strings.SplitSeq(faults.Error(), "\n") {
			e.report(Finding{Failure, unreachable, fault, e.command("doctor --fix"), repair})
			repair = nil // one repair fixes every fault
		}
	}
	return "the bridge " + segment.Bridge + ", forwarding and our rules", nil
}

func (e *exam) checkMTU() (string, error) {
	const symptom = "small requests work, and large transfers hang"
	bridge, err := e.Node.FindBridge(e.Network.Bridge)
	if err != nil {
		return "there is no bridge", nil //nolint:nilerr // checkNode reports the error
	}
	mtu := e.mtu(bridge)
	setBridge := func(to int) string { return fmt.Sprintf("ip link set %s mtu %d", bridge.Name, to) }
	if bridge.Index != 0 && bridge.MTU != mtu {
		cause := fmt.Sprintf("the configuration has mtu %d, but the bridge %s has %d", mtu, bridge.Name, bridge.MTU)
		e.warn(symptom, cause, setBridge(mtu))
	}
	// In a cluster the tunnel may use another link than the default route's.
	if uplink, _ := e.Node.Uplink(); uplink.Index != 0 && uplink.MTU < mtu && !e.Settings.Cluster {
		remedy := setBridge(uplink.MTU) + "   # then restart the pods"
		if e.Network.MTU != 0 && e.Ours != nil {
			remedy = edit(e.Ours.Path)
		}
		e.warn(symptom, fmt.Sprintf("pods get MTU %d, but the default route's link %s has %d", mtu, uplink.Name, uplink.MTU), remedy)
	}
	pods := map[string]string{}
	attachments, _ := e.attachments() // only for the pods' names
	for _, a := range attachments {
		pods[a.HostLink] = a.Pod
	}
	podSymptom := symptom
	if e.Settings.Cluster { // where the node routes, and so tells the pod of the lower MTU
		podSymptom = "TCP works, but a large datagram may be lost"
	}
	veths, err := e.Node.HostVeths()
	for _, v := range veths {
		isRouted := v.Label.Adopted && v.MTU > bridge.MTU // the node routes what it sends to our pods, and so fragments it
		if v.Master == bridge.Index && bridge.Index != 0 && v.MTU != bridge.MTU && !isRouted {
			cause := fmt.Sprintf("%s has MTU %d, but the bridge %s has %d", v.Name, v.MTU, bridge.Name, bridge.MTU)
			e.warn(podSymptom, cause, restartCommand(pods[v.Name], "the container "+quote(v.Label.ContainerID)))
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
		if entries*100 >= limit*neighbourWarningPercent {
			const raise = "sysctl -w net.%[1]s.neigh.default.gc_thresh2=%[2]d net.%[1]s.neigh.default.gc_thresh3=%[3]d"
			cause := fmt.Sprintf("the %s neighbour table is near its cap: %s", table.family, summary)
			e.warn("neighbour table overflow, or: No buffer space available", cause, fmt.Sprintf(raise, table.family, 4*limit, 8*limit))
		}
	}
	return summary, nil
}

// countNeighbours prefers the count in /proc/net/stat: like gc_thresh3, it covers all namespaces.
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
