package kubectl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"weave-cni/internal/api"
	"weave-cni/internal/kubectl/client"
	"weave-cni/internal/kubectl/diagnose"
)

// statusSample is how many agents status asks. Each report lists every peer, so asking all would grow with the square of the cluster.
const statusSample = 12

func (t *tool) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the whole network on one screen, and whatever is wrong",
		Long: fmt.Sprintf(`Show the agents and their versions, encryption, paths, the use of the range, policy, and whatever is wrong.

It reads every node's state from the API, and asks up to %d agents for their paths. -o wide adds a line for each node.
It does not look at the nodes' own firewalls and files, as doctor does.`, statusSample),
		Example: "  kubectl weave status\n  kubectl weave status -o json | jq .findings",
		Args:    operands(0, 0),
	}
	return t.onCluster(cmd, 10*time.Second, func(ctx context.Context, _ []string) error {
		state, err := t.readInstalled(ctx)
		if err != nil {
			return err
		}
		status, err := t.status(ctx, state)
		if err != nil {
			return err
		}
		return t.conclude(status.Healthy, status, func(s *screen) { drawStatus(s, status) })
	})
}

func (t *tool) status(ctx context.Context, state *diagnose.State) (diagnose.Status, error) {
	sample := diagnose.Sample(diagnose.Where(state.Nodes, (*diagnose.Node).CanBeAsked), statusSample)
	reports, err := askEach[api.Report](ctx, t, "Asking agents", sample, reportArgs...)
	if errors.Is(err, client.ErrPermission) { // those who may only read still get most of it
		t.progress.say("warning: versions, paths and policy are left out: %v", err)
		reports, err = nil, nil
	}
	// Events are a hint, which is not worth a wait or a permission.
	hintCtx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	events, _ := t.api.Events("").List(hintCtx, client.Selectors{Fields: "reason=" + diagnose.SandboxFailure})
	status := state.Status(reports, diagnose.StuckPods(events, time.Now())...)
	if isOld := state.OldPodTest(); isOld != nil {
		listErr := t.api.Pods("").Each(ctx, everything, func(pod *corev1.Pod) {
			if h, onPodNetwork := diagnose.HolderOf(pod); onPodNetwork && isOld(h) {
				status.OldPods++
			}
		})
		if listErr != nil {
			t.progress.say("warning: old pods are not counted: %v", listErr)
		}
	}
	return status, err
}

func drawStatus(s *screen, status diagnose.Status) {
	sampled := ""
	if status.Asked < status.Nodes {
		sampled = fmt.Sprintf(" (by %d of the agents)", status.Asked)
	}
	s.field("Agents", fmt.Sprintf("%d of %d ready", status.Ready, status.Nodes))
	s.field("Image", describeCounts(status.Images, ""))
	s.field("Version", describeCounts(status.Versions, sampled))
	s.field("Encryption", describeCounts(status.Encryption, ""))
	s.field("Paths", describePaths(status, sampled))
	if status.MTU > 0 {
		s.field("MTU", strconv.Itoa(status.MTU))
	}
	for _, use := range status.Ranges {
		s.field("Range", use.String())
	}
	if status.Move != nil {
		s.field("Migration", "from "+api.NetworkTitle(status.Move.From)+": "+describeCounts(status.Move.States, ""))
	}
	if status.OldPods > 0 {
		s.field("Old pods", fmt.Sprintf("%d, of an earlier network or range", status.OldPods))
	}
	s.field("Policy", describePolicy(status.Policy))
	s.field("Problems", strings.Replace(tally(status.Findings), "nothing is wrong", "none", 1))
	if s.wide {
		s.gap()
		drawNodes(s, status.ByNode)
	}
	const maxOnScreen = 8
	for i, f := range status.Findings {
		if i == maxOnScreen && !s.wide {
			s.line("  ... and %d more", len(status.Findings)-i)
			break
		} else if i == 0 {
			s.gap()
		}
		s.line("  %-8s %s%s: %s", f.Severity, strings.TrimPrefix(s.names(f.Nodes)+": ", ": "), f.Symptom, f.Cause)
	}
	if len(status.Findings) > 0 {
		s.gap()
		s.line("kubectl weave doctor has the remedies for nodes, and kubectl weave why POD those for a pod.")
	}
}

// describeCounts names a value that all nodes have, or else each with its number of nodes.
func describeCounts(counts map[string]int, suffix string) string {
	values := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], strings.Compare(a, b)) })
	if len(values) == 0 {
		return ""
	}
	for i, value := range values {
		if len(values) > 1 {
			values[i] = fmt.Sprintf("%s on %s", value, diagnose.Plural(counts[value], "node"))
		}
	}
	return diagnose.List(values) + suffix
}

func describePaths(status diagnose.Status, suffix string) string {
	var parts []string
	for _, path := range slices.Sorted(maps.Keys(status.Paths)) {
		var states []string
		for _, state := range []string{api.Established, api.Pending, api.Failed} {
			if count := status.Paths[path][state]; count > 0 {
				states = append(states, fmt.Sprint(count, " ", state))
			}
		}
		parts = append(parts, path+": "+strings.Join(states, ", "))
	}
	if parts == nil {
		return ""
	}
	return strings.Join(parts, "; ") + suffix
}

func describePolicy(p diagnose.PolicyStatus) string {
	switch policies := diagnose.Plural(p.Policies, "NetworkPolicy"); {
	case p.Enforcing+p.NotEnforced == 0:
		return ""
	case p.Enforcing == 0:
		return "not enforced (EXPECT_NPC=0)"
	case p.NotEnforced > 0:
		return fmt.Sprintf("%s, not enforced on %s (EXPECT_NPC=0)", policies, diagnose.Plural(p.NotEnforced, "node"))
	default:
		return "enforced, " + policies
	}
}

func drawNodes(s *screen, nodes []diagnose.NodeStatus) {
	rows := [][]string{{"NODE", "AGENT", "READY", "RESTARTS", "NETWORK", "ENCRYPTION", "MTU", "BLOCKS", "IMAGE"}}
	for _, n := range nodes {
		rows = append(rows, []string{
			n.Name, n.Agent, strconv.FormatBool(n.Ready), strconv.Itoa(n.Restarts), n.Network, n.Encryption,
			strings.TrimPrefix(strconv.Itoa(n.MTU), "0"), strconv.Itoa(n.Blocks), n.Image,
		})
	}
	s.table(rows)
}
