package doctor

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"weave-cni/internal/cniconf"
	"weave-cni/internal/ping"
)

const pingPatience = 3 * time.Second

// probe does what a runtime does for a pod, with the installed plugins.
func (e *exam) probe() (summary string, err error) {
	namespace, err := scratchNamespace()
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
			e.report(Finding{Failure, symptom, err.Error(), e.command("doctor") + "   # once that is mended", nil})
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
	return e.reachGateways(path, result)
}

// scratchNamespace lives as long as the file, and has no name that could be left behind.
func scratchNamespace() (file *os.File, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		home, homeErr := os.Open("/proc/thread-self/ns/net")
		if err = homeErr; err != nil {
			return
		}
		defer home.Close()
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			file, err = os.Open("/proc/thread-self/ns/net")
			err = errors.Join(err, unix.Setns(int(home.Fd()), unix.CLONE_NEWNET)) // this may be the thread that /proc/self means
		}
	}()
	<-done
	return file, err
}

func (e *exam) reachGateways(path string, result []byte) (string, error) {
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
		f := Finding{Failure, "no route to host", fmt.Sprintf("the gateway %s does not answer a pod", ip.Gateway), "tcpdump -ni " + e.Network.Bridge + "   # while you run this again", nil}
		err := sandbox.Do(func() error {
			err := ping.Until(ip.Gateway, ping.Small, pingPatience)
			if err != nil && resolved(ip.Gateway) {
				f.Severity, f.Symptom, f.Remedy = Warning, "pods cannot reach services on their node", "iptables -I INPUT -i "+e.Network.Bridge+" -j ACCEPT"
				f.Cause = fmt.Sprintf("the gateway %s is there, but a firewall drops a pod's ping", ip.Gateway)
			}
			return err
		})
		if err != nil {
			e.report(f)
		} else {
			summary += ", reached " + ip.Gateway.String()
		}
	}
	return summary + ", detached it", nil
}

// resolved reports whether addr has answered ARP or neighbour discovery.
func resolved(addr netip.Addr) bool {
	neighbours, _ := netlink.NeighList(0, netlink.FAMILY_ALL)
	return slices.ContainsFunc(neighbours, func(n netlink.Neigh) bool { return n.IP.Equal(addr.AsSlice()) && len(n.HardwareAddr) > 0 })
}
