package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"weave-cni/internal/inventory"
	"weave-cni/internal/node"
	"weave-cni/ipam"
	"weave-cni/netutil"
)

const nearlyFullPercent = 90

func (e *exam) changeRange(what string) string {
	if e.Settings.Cluster {
		return "kubectl edit -n kube-system daemonset/weave-net   # set IPALLOC_RANGE to " + what
	}
	if e.NamesItsRange() {
		return edit(e.Ours.Path) + "   # choose " + what
	}
	return e.command("install --range CIDR") + "   # " + what
}

func (e *exam) checkRoutes() (string, error) {
	segment, err := e.Segment()
	if err != nil || !segment.IsGateway {
		return "this node is not the pods' gateway", err
	}
	for _, gateway := range segment.Gateways {
		subnet := gateway.Masked()
		// A /1 is half of a VPN's default route.
		routes, err := e.Node.Routes(func(r netutil.Route) bool {
			return r.Table == unix.RT_TABLE_MAIN && r.Dst.Bits() > 1 && r.Dst.Overlaps(subnet)
		})
		if err != nil {
			return "", err
		}
		for _, r := range routes {
			if r.Refuses && r.Dst.Bits() > subnet.Bits() { // ours outranks a wider one
				e.report(Finding{
					Failure, "no route to host, for some pods", fmt.Sprintf("the range %s overlaps the host's blackhole route %s", subnet, r),
					"ip route flush exact " + r.Dst.String(), nil,
				})
			}
			link, err := e.Node.LinkAt(r.Link)
			if err != nil || link.Name == segment.Bridge || r.Protocol == node.RouteProtocol {
				continue
			}
			f := Finding{
				Failure, "no route to host, for some pods or some of the host's neighbours",
				fmt.Sprintf("the range %s overlaps the host's route %s dev %s", subnet, r, link.Name), e.changeRange("a range that is free here"), nil,
			}
			if r.Dst.Bits() < subnet.Bits() {
				f.Severity, f.Symptom = Warning, "hosts behind that route are unreachable, if their address is in the range"
			}
			e.report(f)
		}
	}
	return "the range against the host's routes", nil
}

func (e *exam) checkAddresses() (string, error) {
	if e.Network.Delegate != "" {
		return "kept by " + e.Network.Delegate, nil
	}
	// The check of leases reports a store that cannot be read.
	attachments, _ := e.attachments() // first, since it waits for running calls
	usage, _ := e.Usage()
	var summary []string
	for i, pool := range usage {
		summary = append(summary, fmt.Sprintf("%s: %d used, %d free", pool.Range, pool.Used, pool.Free))
		// ADD takes back dead leases before it gives up.
		for _, a := range attachments {
			for _, addr := range a.Addresses {
				_, inPool := e.Network.Pools[i].Find(addr)
				if inPool && pool.Used > 0 && a.DataDir == e.Network.DataDir && a.HostLink != "" && a.State != inventory.Attached {
					pool.Used, pool.Free = pool.Used-1, pool.Free+1
				}
			}
		}
		f := Finding{Warning, "soon: no free address in " + pool.Range,
			fmt.Sprintf("%s is nearly full: %d used, %d free", pool.Range, pool.Used, pool.Free), e.changeRange("a wider range"), nil}
		if pool.Free == 0 {
			f.Severity, f.Symptom, f.Cause = Failure, "no free address in "+pool.Range, fmt.Sprintf("%s is full: %d used", pool.Range, pool.Used)
		}
		// The cluster's check knows whether more blocks will come.
		if _, shared := e.Grant.Find(e.Network.Pools[i][0].First); !shared && pool.Free <= pool.Used*(100-nearlyFullPercent)/nearlyFullPercent {
			e.report(f)
		}
	}
	return strings.Join(summary, "; "), nil
}

func (e *exam) checkLeases() (string, error) {
	attachments, err := e.attachments()
	if err != nil {
		return "", err
	}
	for _, a := range attachments {
		e.checkLease(a)
	}
	for _, dir := range e.DataDirs() {
		if err := e.WithStore(dir, func(store *ipam.Store) error { return e.verify(store, dir) }); err != nil {
			return "", err
		}
	}
	live := slices.DeleteFunc(slices.Clone(attachments), func(a inventory.Attachment) bool { return a.State == inventory.Leaked })
	return fmt.Sprintf("%d in %s", len(live), strings.Join(e.DataDirs(), ", ")), nil
}

func restartCommand(pod, otherwise string) string {
	if namespace, name, ok := strings.Cut(pod, "/"); ok {
		return fmt.Sprintf("kubectl delete pod -n %s %s", quote(namespace), quote(name))
	}
	return "restart " + otherwise
}

func (e *exam) checkLease(a inventory.Attachment) {
	who := cmp.Or(a.Pod, a.Container)
	restart := restartCommand(a.Pod, "the container "+quote(a.Container))
	switch a.State {
	case inventory.Attached:
		if a.Fault != "" { // only a warning: it may be this moment's ADD, or the pod's own doing
			e.report(Finding{Warning, "Network is unreachable, in one pod", fmt.Sprintf("in %s, %s", who, a.Fault), restart, nil})
		}
	case inventory.Detached:
		e.report(Finding{
			Failure, fmt.Sprintf("Device %q does not exist", a.Interface),
			fmt.Sprintf("%s holds %v, but has lost its interface: something deleted %s", who, a.Addresses, a.HostLink), restart, nil,
		})
	case inventory.Leaked:
		f := Finding{
			Warning, "addresses are in use, with no pod behind them",
			fmt.Sprintf("leaked lease: %s holds %v, but its namespace is gone", who, a.Addresses), e.command("doctor --fix"),
			func() ([]string, error) {
				return did(e.WithStore(a.DataDir, func(store *ipam.Store) error { return store.Release(a.Key()) }), "freed %v, leaked by %s", a.Addresses, who)
			},
		}
		if a.HostLink == "" { // another plugin's: its namespace may only be out of our sight
			config := fmt.Sprintf(`{"name": %q, "ipam": {"dataDir": %q}}`, a.Network, a.DataDir)
			f.Remedy, f.repair = fmt.Sprintf("echo %s | CNI_COMMAND=DEL CNI_CONTAINERID=%s CNI_IFNAME=%s %s   # if it is truly gone",
				quote(config), quote(a.Container), quote(a.Interface), quote(e.Bin+"/weave-ipam")), nil
		}
		e.report(f)
	}
}

func (e *exam) verify(store *ipam.Store, dir string) error {
	problems, err := store.Verify()
	if len(problems) == 0 {
		return err
	}
	e.report(Finding{
		Warning, "weave status and weave ps disagree with the pods",
		fmt.Sprintf("the store in %s is inconsistent: %v (problems: %d)", dir, problems[0], len(problems)),
		e.command("doctor --fix"),
		func() ([]string, error) {
			return did(e.WithStore(dir, rebuild), "rebuilt the store in %s from the pods' links", dir)
		},
	})
	return err
}

func rebuild(store *ipam.Store) error {
	if err := store.Reclaim(); err != nil {
		return err
	}
	problems, err := store.Verify()
	if len(problems) > 0 {
		return fmt.Errorf("no link says who holds what here, so it stays until that container's DEL, or a reboot: %w", errors.Join(problems...))
	}
	return err
}
