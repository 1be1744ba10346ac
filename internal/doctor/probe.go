package doctor

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"

	"weave-cni/internal/cniconf"
	"weave-cni/internal/ping"
)

const pingTimeout = 3 * time.Second

// probe does what a runtime does for a pod, with the installed plugins.
func (e *exam) probe() (summary string, err error) {
	namespace, err := ns.TempNetNS() // not mounted anywhere, so nothing is left behind if we are killed
	if err != nil {
		return "", fmt.Errorf("make a network namespace: %w", err)
	}
	defer namespace.Close()
	path := fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), namespace.Fd())
	env := []string{
		fmt.Sprintf("CNI_CONTAINERID=weave-doctor-%x", rand.Uint64()), "CNI_NETNS=" + path, "CNI_IFNAME=eth0", "CNI_ARGS=",
		"CNI_PATH=" + e.Bin, "IPALLOC_RANGE=" + e.RangeVariable,
	}
	var result []byte
	call := func(command string, plugin cniconf.Object) ([]byte, bool) {
		output, err := cniconf.Run(filepath.Join(e.Bin, plugin.Text("type")), command, e.Ours.Request(plugin, result), env...)
		if err != nil {
			symptom := fmt.Sprintf("plugin type=%q failed (%s)", plugin.Text("type"), strings.ToLower(command))
			e.fail(symptom, err.Error(), e.runAgain())
		}
		return output, err == nil
	}
	for _, plugin := range e.Ours.Plugins {
		defer call("DEL", plugin)
		output, ok := call("ADD", plugin)
		if !ok {
			return "a scratch namespace could not be attached", nil
		}
		result = output
	}
	return e.pingGateways(path, result)
}

// pingGateways pings each gateway in the result of ADD from the namespace at path.
func (e *exam) pingGateways(path string, result []byte) (string, error) {
	type address struct{ Gateway netip.Addr }
	var parsed struct {
		IPs      []address
		IP4, IP6 address // before 0.3.0
	}
	if err := json.Unmarshal(result, &parsed); err != nil {
		return "", fmt.Errorf("read the result of ADD: %w", err)
	}
	sandbox, err := e.Node.Open(path)
	if err != nil {
		return "", err
	}
	defer sandbox.Close()
	summary := "attached a scratch namespace"
	for _, ip := range append(parsed.IPs, parsed.IP4, parsed.IP6) {
		if !ip.Gateway.IsValid() {
			continue
		}
		var answersARP bool
		err := sandbox.Do(func() error {
			err := ping.Until(ip.Gateway, ping.Small, pingTimeout)
			answersARP = hasNeighbourEntry(ip.Gateway)
			return err
		})
		switch {
		case err == nil:
			summary += ", reached " + ip.Gateway.String()
		case answersARP:
			cause := fmt.Sprintf("the gateway %s is there, but a firewall drops a pod's ping", ip.Gateway)
			e.warn("pods cannot reach services on their node", cause, "iptables -I INPUT -i "+e.Network.Bridge+" -j ACCEPT")
		default:
			cause := fmt.Sprintf("the gateway %s does not answer a pod", ip.Gateway)
			e.fail("no route to host", cause, "tcpdump -ni "+e.Network.Bridge+"   # while you run this again")
		}
	}
	return summary + ", detached it", nil
}

// hasNeighbourEntry reports whether addr has answered ARP or neighbour discovery.
func hasNeighbourEntry(addr netip.Addr) bool {
	neighbours, _ := netlink.NeighList(0, netlink.FAMILY_ALL)
	return slices.ContainsFunc(neighbours, func(n netlink.Neigh) bool { return n.IP.Equal(addr.AsSlice()) && len(n.HardwareAddr) > 0 })
}
