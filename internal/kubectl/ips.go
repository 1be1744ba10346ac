package kubectl

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"weave-cni/internal/kubectl/client"
	"weave-cni/internal/kubectl/diagnose"
	"weave-cni/internal/usertext"
)

// settleTime is longer than a kubelet takes to publish a pod's address, or to finish its deletion.
const settleTime = 3 * time.Second

type addressUse struct {
	Healthy  bool                `json:"healthy"`
	Ranges   []diagnose.RangeUse `json:"ranges"`
	ByNode   []diagnose.NodeUse  `json:"byNode"`
	Findings []diagnose.Finding  `json:"findings"`
}

func (t *tool) ipsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ips [ADDRESS]",
		Short: "Show who holds an address, or each node's use of the range",
		Long: `With an address, show its block, its lease and its Pod. With none, show each node's use of the range.

Both compare leases, Pods and blocks, and the exit status is 1 if those disagree, or a node could not be asked.`,
		Example: "  kubectl weave ips\n  kubectl weave ips 10.32.0.7",
		Args:    operands(0, 1),
	}
	return t.onCluster(cmd, 15*time.Second, func(ctx context.Context, operands []string) error {
		if len(operands) == 0 {
			return t.showUse(ctx)
		}
		addr, err := parseAddr(operands[0])
		if err != nil {
			return usagef("%.64q is no address; write it like 10.32.0.7 or fd00:32::7", operands[0])
		}
		return t.showAddress(ctx, addr)
	})
}

// An addressSnapshot is one look at who has which address.
type addressSnapshot struct {
	state   *diagnose.State
	holders []diagnose.Holder
	leases  []diagnose.Answer[[]diagnose.Lease]
}

func (t *tool) showUse(ctx context.Context) error {
	h, findings, err := t.settle(ctx, func(state *diagnose.State, only []*diagnose.Node) (addressSnapshot, error) {
		return t.readAddresses(ctx, state, only, client.Selectors{})
	}, func(diagnose.Finding) bool { return true })
	if err != nil {
		return err
	}
	findings = diagnose.Merge(append(diagnose.MissingAnswers(h.state, h.state.Nodes, h.leases), findings...))
	use := addressUse{len(findings) == diagnose.Count(findings, diagnose.Advice), h.state.RangeUses(),
		h.state.NodeUses(h.holders, h.leases), findings}
	return t.conclude(use.Healthy, use, func(s *screen) { drawUse(s, use) })
}

// settle looks a second time if anything disagrees, and keeps only what has lasted. look gets the nodes that may be asked.
func (t *tool) settle(
	ctx context.Context, look func(*diagnose.State, []*diagnose.Node) (addressSnapshot, error), matters func(diagnose.Finding) bool,
) (first addressSnapshot, lasting []diagnose.Finding, err error) {
	state, err := t.readInstalled(ctx)
	if err = cmp.Or(err, refuseDuringMove(state)); err != nil {
		return first, nil, err
	}
	first, err = look(state, state.Nodes)
	findings := slices.DeleteFunc(state.Disagreements(first.holders, first.leases), func(f diagnose.Finding) bool { return !matters(f) })
	if err != nil || len(findings) == 0 {
		return first, nil, err
	}
	t.progress.update("Looking again, since pods may have been starting or stopping")
	sleep(ctx, settleTime)
	if state, err = t.readInstalled(ctx); err != nil {
		return first, nil, err
	}
	doubted := map[string]bool{}
	for _, f := range findings {
		for _, name := range f.Nodes {
			doubted[name] = true
		}
	}
	second, err := look(state, diagnose.Where(state.Nodes, func(n *diagnose.Node) bool { return doubted[n.Name] }))
	return first, diagnose.InBoth(findings, state.Disagreements(second.holders, second.leases)), err
}

func (t *tool) readAddresses(
	ctx context.Context, state *diagnose.State, nodes []*diagnose.Node, selections ...client.Selectors,
) (h addressSnapshot, err error) {
	h.state = state
	seen := map[string]bool{}
	for _, selectors := range selections {
		err = t.api.Pods("").Each(ctx, selectors, func(pod *corev1.Pod) {
			if holder, onPodNetwork := diagnose.HolderOf(pod); onPodNetwork && !seen[holder.Pod] {
				h.holders, seen[holder.Pod] = append(h.holders, holder), true
			}
			if len(h.holders)%1000 == 0 {
				t.progress.update("Reading pods: %d", len(h.holders))
			}
		})
		if err != nil {
			return h, err
		}
	}
	h.leases, err = askEach[[]diagnose.Lease](ctx, t, "Reading leases", nodes, "ps")
	return h, err
}

func drawUse(s *screen, use addressUse) {
	for _, r := range use.Ranges {
		s.field("Range", r.String())
	}
	rows := [][]string{{"NODE", "RANGE", "BLOCKS", "ADDRESSES", "LEASES", "PODS"}}
	for _, u := range use.ByNode {
		blocks, leases := strconv.Itoa(len(u.Blocks)), "?"
		if s.wide {
			blocks = usertext.Join(u.Blocks, ",")
		}
		if u.Leases != nil {
			leases = strconv.Itoa(*u.Leases)
		}
		rows = append(rows, []string{u.Node, u.Range.String(), blocks, strconv.Itoa(u.Size), leases, strconv.Itoa(u.Pods)})
	}
	s.gap()
	s.table(rows)
	s.findings(use.Findings)
	if use.Healthy {
		s.gap()
		s.line("Leases, Pods and blocks agree.")
	}
}

func (t *tool) showAddress(ctx context.Context, addr netip.Addr) error {
	var home []*diagnose.Node
	h, findings, err := t.settle(ctx, func(state *diagnose.State, _ []*diagnose.Node) (addressSnapshot, error) {
		// The API selects only by a pod's first address, so take all the pods of the block's node too.
		selections := []client.Selectors{{Fields: "status.podIP=" + addr.String()}}
		if n := state.HomeOf(addr); n != nil {
			home, selections = []*diagnose.Node{n}, append(selections, client.Selectors{Fields: "spec.nodeName=" + n.Name})
		}
		return t.readAddresses(ctx, state, home, selections...)
	}, func(f diagnose.Finding) bool { return f.Mentions(addr.String()) })
	if err != nil {
		return err
	}
	a := h.state.Address(addr, h.holders, h.leases)
	if a.Holder == "" && a.Range == "" {
		services, err := t.api.Services("").List(ctx, client.Selectors{})
		if err != nil {
			return err
		}
		a.Holder = diagnose.ServiceAt(addr, services)
	}
	a.Findings = diagnose.Merge(append(diagnose.MissingAnswers(h.state, home, h.leases), findings...))
	a.Healthy = len(a.Findings) == 0
	return t.conclude(a.Healthy, a, func(s *screen) { drawAddress(s, a) })
}

func drawAddress(s *screen, a diagnose.Address) {
	s.field("Address", a.Address.String())
	switch {
	case a.Holder != "":
		s.field("Held by", a.Holder)
	case a.Range == "":
		s.field("Held by", "nothing in the cluster; it is outside the pod range")
	default:
		s.field("Held by", "nothing")
	}
	if a.Block != "" {
		s.field("Block", fmt.Sprintf("%s of %s, in %s", a.Block, a.Node, a.Range))
	} else if a.Range != "" {
		s.field("Block", "unclaimed, in "+a.Range)
	}
	if a.Lease != nil {
		s.field("Lease", fmt.Sprintf("%s, container %.12s, on %s", a.Lease.State, a.Lease.Container, a.Lease.HostLink))
	}
	s.findings(a.Findings)
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
