package doctor

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"

	"weave-cni/internal/cniconf"
	"weave-cni/internal/ping"
	"weave-cni/netutil"
)

const (
	probeTimeout = 3 * time.Second
	pingInterval = 500 * time.Millisecond
)

// A scratch namespace is not mounted anywhere, so it does not outlive us if we are killed.
type scratch struct {
	*netutil.Namespace
	handle ns.NetNS
}

func (e *exam) newScratch() (s scratch, err error) {
	if s.handle, err = ns.TempNetNS(); err != nil {
		return s, fmt.Errorf("make a network namespace: %w", err)
	}
	if s.Namespace, err = e.Node.Open(s.path()); err != nil {
		_ = s.handle.Close()
	}
	return s, err
}

func (s scratch) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), s.handle.Fd()) }

func (s scratch) close() {
	s.Close()
	_ = s.handle.Close() // nothing was written
}

// A scratchPod is attached as a runtime would attach a pod, with the installed plugins.
type scratchPod struct {
	scratch
	cniconf.Attachment
	addresses []podAddress
}

type podAddress struct{ addr, gateway netip.Addr }

// attach returns a pod that the caller must detach, unless it fails.
func (e *exam) attach() (*scratchPod, error) {
	namespace, err := e.newScratch()
	if err != nil {
		return nil, err
	}
	p := &scratchPod{scratch: namespace, Attachment: cniconf.Attachment{
		Config: e.Ours, BinDir: e.Bin, ContainerID: fmt.Sprintf("weave-doctor-%x", rand.Uint64()), Netns: namespace.path(),
		Env: []string{"IPALLOC_RANGE=" + e.RangeVariable},
	}}
	if err = p.Add(); err == nil {
		p.addresses, err = addressesIn(p.Result)
	}
	if err != nil {
		e.detach(p)
		return nil, err
	}
	return p, nil
}

func (e *exam) detach(p *scratchPod) {
	defer p.close()
	for _, err := range p.Del() {
		e.reportPluginError(err)
	}
}

func (e *exam) reportPluginError(err error) (reported bool) {
	failure, ok := errors.AsType[cniconf.CallError](err)
	if ok {
		e.fail(fmt.Sprintf("plugin type=%q failed (%s)", failure.Plugin, strings.ToLower(failure.Verb)), failure.Error(), e.runAgain())
	}
	return ok
}

// addressesIn reads the result of ADD, in any version of CNI.
func addressesIn(result []byte) (addresses []podAddress, err error) {
	type entry struct {
		Address, IP netip.Prefix
		Gateway     netip.Addr
	}
	var parsed struct {
		IPs      []entry
		IP4, IP6 entry // before 0.3.0
	}
	if err := json.Unmarshal(result, &parsed); err != nil {
		return nil, fmt.Errorf("read the result of ADD: %w", err)
	}
	for _, ip := range append(parsed.IPs, parsed.IP4, parsed.IP6) {
		if address := cmp.Or(ip.Address, ip.IP); address.IsValid() {
			addresses = append(addresses, podAddress{address.Addr(), ip.Gateway})
		}
	}
	return addresses, nil
}

// probe attaches scratch pods, and sends packets from one to its node, to the other, and towards the outside.
func (e *exam) probe() (string, error) {
	pod, err := e.attach()
	if e.reportPluginError(err) {
		return "a scratch pod could not be attached", nil
	} else if err != nil {
		return "", err
	}
	defer e.detach(pod)
	if e.networkdTakes(pod) {
		return "systemd-networkd took over a scratch pod's link", nil
	}
	var summary []string
	// The range may have room for only one. ADD has just worked, so a failure of the second says nothing against the node.
	peer, err := e.attach()
	if err == nil {
		defer e.detach(peer)
	}
	for i, own := range pod.addresses {
		if !e.reachGateway(pod, own) {
			continue
		}
		reached := e.reachNode(pod, own)
		if peer != nil && i < len(peer.addresses) {
			reached = append(reached, e.reachPeer(pod, own, peer, peer.addresses[i])...)
		}
		if reached = append(reached, e.reachOutside(pod, own)...); len(reached) > 0 {
			summary = append(summary, "reached "+strings.Join(reached, ", "))
		}
		if !pod.routesVia(own.gateway, documentationAddress(own.addr)) {
			family := map[bool]string{false: "IPv4", true: "IPv6"}[own.addr.Is6()]
			summary = append(summary, "the outside was not tested: pods have no default route through their "+family+" gateway")
		}
	}
	if peer == nil {
		summary = append(summary, "a second one could not be attached")
	}
	return "attached a scratch pod; " + strings.Join(append(summary, "detached it"), "; "), nil
}

// awaitGateway waits until the gateway answers a ping, or at least ARP. Under NetworkPolicy that takes until the agent admits the pod.
func (p *scratchPod) awaitGateway(gateway netip.Addr) (answers bool) {
	for range probeTimeout / pingInterval {
		_ = p.Do(func() error { // a namespace that cannot be entered gets no answer
			answers = !gateway.IsValid() || ping.Until(gateway, ping.Small, pingInterval) == nil || hasNeighbourEntry(gateway)
			return nil
		})
		if answers {
			break
		}
	}
	return answers
}

// hasNeighbourEntry reports whether addr has answered ARP or neighbour discovery.
func hasNeighbourEntry(addr netip.Addr) bool {
	neighbours, _ := netlink.NeighList(0, netlink.FAMILY_ALL)
	return slices.ContainsFunc(neighbours, func(n netlink.Neigh) bool { return n.IP.Equal(addr.AsSlice()) && len(n.HardwareAddr) > 0 })
}

// forgetSilentNeighbours makes the kernel ask for them again at once.
func forgetSilentNeighbours() error {
	neighbours, err := netlink.NeighList(0, netlink.FAMILY_ALL)
	for _, n := range neighbours {
		if len(n.HardwareAddr) == 0 {
			err = errors.Join(err, netlink.NeighDel(&n))
		}
	}
	return err
}
