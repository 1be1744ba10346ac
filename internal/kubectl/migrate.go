package kubectl

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"weave-cni/internal/api"
	"weave-cni/internal/kubectl/diagnose"
	"weave-cni/internal/kubectl/manifest"
	"weave-cni/internal/usertext"
)

type migrateOptions struct {
	settingFlags
	dryRun, rollback, finish, yes, admissionPolicy bool
}

// A migration is the outcome of one run.
type migration struct {
	Healthy  bool                 `json:"healthy"`
	Changed  bool                 `json:"changed"`
	From     *diagnose.OldNetwork `json:"from,omitempty"`
	Image    string               `json:"image,omitempty"`
	Env      map[string]string    `json:"env,omitempty"` // the agents' variables
	Plan     []string             `json:"plan"`
	Findings []diagnose.Finding   `json:"findings"`
	ByNode   map[string]api.Move  `json:"byNode"`
	Verdict  string               `json:"verdict"`
}

// A move is one run of the command, with the cluster as it found it.
type move struct {
	*tool
	migrateOptions
	migration

	given      manifest.Settings
	state      *diagnose.State // its agents are those of the move
	daemonSets []*appsv1.DaemonSet
	order      *corev1.ConfigMap // nil if no move is under way
	installed  bool              // our own DaemonSet is there
	attempt    string

	flannelConfig string // the ConfigMap with its settings; its pods may mount others that are not its own
}

func (t *tool) migrateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Move a running cluster from Weave Net or flannel, with no pod restarted",
		Long: `Start our agents beside Weave Net 2.8 or 2.9, or flannel, with its settings, and move the traffic to them node by node.
Each node is proven before the next, and the move stops at the first that fails. The old network still attaches all pods,
so --rollback puts everything back. --finish removes the old network, adopts its pods, and leaves a plain install.

Each asks first, unless --yes is given. The state is in the cluster, so any of them can be stopped and run again, from any machine.`,
		Example: "  kubectl weave migrate --image registry.example.com/weave-kube:1.0 --dry-run\n" +
			"  kubectl weave migrate --image registry.example.com/weave-kube:1.0\n  kubectl weave migrate --finish",
		Args: operands(0, 0),
	}
	var o migrateOptions
	o.add(cmd, "")
	flags := cmd.Flags()
	flags.Lookup("range").Usage = "the new pods' addresses, a CIDR or one of each family (default: the old network's)"
	flags.StringArrayVar(&o.env, "env", nil, "a variable for the agents, as NAME=VALUE; it may be given several times")
	flags.BoolVar(&o.dryRun, "dry-run", false, "only print the plan, and all that stands in its way")
	flags.BoolVar(&o.rollback, "rollback", false, "move the traffic back, and remove all that the move has added")
	flags.BoolVar(&o.finish, "finish", false, "remove the old network; there is no way back from this")
	flags.BoolVarP(&o.yes, "yes", "y", false, "do not ask")
	flags.BoolVar(&o.admissionPolicy, "admission-policy", true,
		"have flannel wait for our agent on a node that joins; with --finish, hold each agent to its own node's objects")
	return t.onCluster(cmd, 3*time.Minute, func(ctx context.Context, _ []string) error {
		m := &move{tool: t, migrateOptions: o, attempt: strconv.FormatInt(time.Now().UnixMilli(), 10)}
		m.Plan, m.Findings = []string{}, []diagnose.Finding{}
		if err := m.run(ctx); err != nil && m.Changed {
			return fmt.Errorf("%w; it is safe to run this again", err)
		} else if err != nil {
			return err
		}
		m.ByNode = map[string]api.Move{}
		for _, n := range m.state.Nodes {
			if n.Published.Move.State != "" {
				m.ByNode[n.Name] = n.Published.Move
			}
		}
		m.Healthy = noFailure(m.Findings)
		return t.conclude(m.Healthy, m.migration, m.drawOutcome)
	})
}

func (m *move) run(ctx context.Context) (err error) {
	if m.rollback && m.finish {
		return usagef("give only one of --rollback and --finish")
	}
	if m.given, err = m.parse(); err != nil {
		return err
	} else if len(m.given.Env) > 0 && (m.rollback || m.finish) {
		return usagef("--finish and --rollback go by the settings with which the move began; leave out --range, --preset and --env")
	}
	if err := m.read(ctx); err != nil {
		return err
	}
	switch isUnderWay := m.order != nil || m.state.IsMoving(); {
	case m.order != nil && m.order.Annotations[diagnose.HelmAnnotation] != "" && !m.dryRun:
		return faultError{fmt.Errorf("the move belongs to the Helm release %s; change its value migration.step",
			m.order.Annotations[diagnose.HelmAnnotation])}
	case !isUnderWay && m.installed && m.rollback:
		return faultError{errors.New("no move is under way: the cluster runs weave-cni, and there is no way back from --finish")}
	case !isUnderWay && m.installed:
		m.Verdict = "The cluster runs weave-cni, and no move is under way."
	case !isUnderWay && m.rollback:
		m.Verdict = "No move is under way, so there is nothing to put back."
	case !isUnderWay && m.finish:
		return faultError{errors.New("no move is under way; run kubectl weave migrate first")}
	case m.rollback:
		return m.rollBack(ctx)
	case m.finish:
		return m.finishMove(ctx)
	case m.step() == api.StepFinish:
		return faultError{errors.New("the move is being finished; run kubectl weave migrate --finish")}
	default:
		return m.moveTraffic(ctx)
	}
	return nil
}

func (m *move) read(ctx context.Context) (err error) {
	m.progress.update("Reading the cluster")
	if m.daemonSets, err = m.api.DaemonSets("").List(ctx, everything); err != nil {
		return err
	}
	for _, d := range m.daemonSets {
		m.installed = m.installed || (d.Namespace == api.Namespace && d.Name == api.AppName && manifest.IsAgent(&d.Spec.Template.Spec))
	}
	switch found := diagnose.FindOldNetworks(m.daemonSets); len(found) {
	case 0:
	case 1:
		m.From = found[0]
	default:
		return faultError{fmt.Errorf("the cluster has several networks to move from, such as the DaemonSets %s and %s; it must have one",
			found[0].DaemonSet.Name, found[1].DaemonSet.Name)}
	}
	if m.order, err = m.api.ConfigMaps(api.Namespace).Get(ctx, api.MoveName); err != nil {
		return err
	}
	return m.refresh(ctx)
}

func (m *move) refresh(ctx context.Context) error {
	state, err := m.readAgents(ctx, api.MoveName)
	if err == nil {
		m.state = state
	}
	return err
}

func (m *move) step() string {
	if m.order == nil {
		return ""
	}
	return cleanName(m.order.Data[api.MoveStepKey])
}

func (m *move) wantsAdmissionPolicy(ctx context.Context) (bool, error) {
	version, err := m.api.Version(ctx)
	return m.admissionPolicy && diagnose.Environment{Kubernetes: version}.AtLeast("1.30"), err
}

// announce shows the plan, and reports whether to carry it out.
func (m *move) announce(ctx context.Context, question string) (bool, error) {
	switch {
	case !noFailure(m.Findings):
		m.Verdict = "Nothing was changed: " + tally(m.Findings) + "."
		return false, nil
	case m.dryRun:
		m.Verdict = "Nothing stands in the way. Nothing was changed."
		return false, nil
	}
	s := &screen{wide: m.format == formatWide}
	m.drawPlan(s)
	m.progress.clear()
	_, _ = fmt.Fprintln(m.ErrOut, s.String())
	if !m.yes {
		if err := m.confirm(ctx, fmt.Sprintf("%s the cluster at %s?", question, m.api.Host())); err != nil {
			return false, err
		}
	}
	m.Changed = true
	return true, nil
}

func (m *move) drawPlan(s *screen) {
	if old := m.From; old != nil && old.Range.IsValid() && !m.finish && !m.rollback {
		s.field("From", strings.Join(strings.Fields(fmt.Sprintln(old.Title(), old.Version, old.Backend)), " "))
		s.field("Range", old.Range.String())
		s.field("MTU", strings.TrimPrefix(strconv.Itoa(old.MTU), "0"))
		s.field("Encrypted", map[bool]string{true: "yes", false: "no"}[old.Encrypted])
		s.field("Trusted", usertext.Join(old.Trusted, ", "))
	}
	s.field("Image", m.Image)
	s.field("Variables", describeVariables(m.Env))
	s.gap()
	for i, step := range m.Plan {
		s.line("%d. %s", i+1, step)
	}
	s.findings(m.Findings)
}

func (m *move) drawOutcome(s *screen) {
	if !m.Changed {
		m.drawPlan(s)
	} else if !m.Healthy {
		s.findings(slices.DeleteFunc(m.Findings, func(f diagnose.Finding) bool { return f.Severity != diagnose.Failure }))
	}
	if len(m.ByNode) > 0 && (!m.Changed || !m.Healthy) {
		s.gap()
		byState := map[string][]string{}
		for _, n := range m.state.Nodes {
			byState[n.MoveState()] = append(byState[n.MoveState()], n.Name)
		}
		for _, state := range slices.Sorted(maps.Keys(byState)) {
			s.field(state, s.names(byState[state]))
		}
	}
	s.gap()
	s.line("%s", m.Verdict)
}

func describeVariables(env map[string]string) string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		pairs = append(pairs, name+"="+env[name])
	}
	return strings.Join(pairs, " ")
}
