package kubectl

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"weave-cni/internal/agent/reduce"
	"weave-cni/internal/api"
	"weave-cni/internal/kubectl/client"
	"weave-cni/internal/kubectl/diagnose"
	"weave-cni/internal/kubectl/manifest"
	"weave-cni/internal/usertext"
)

// moveTraffic starts the agents, and has one node after another switch to them.
func (m *move) moveTraffic(ctx context.Context) error {
	if m.From == nil {
		return faultError{errors.New("found no DaemonSet of Weave Net or flannel; " +
			"for other networks see With an outage, in docs/migration.md")}
	} else if m.installed {
		return faultError{errors.New("weave-cni is installed beside " + m.From.Title() +
			" already; see With an outage, in docs/migration.md")}
	}
	settings, err := m.plan(ctx)
	if err != nil {
		return err
	}
	if proceed, err := m.announce(ctx, "Move"); !proceed {
		return err
	}
	if err := m.startAgents(ctx, settings); err != nil {
		return err
	}
	m.Verdict = "The move has stopped. No traffic is lost: what has not switched stays on " + m.From.Title() + "."
	if ok, err := m.awaitAll(ctx, api.MoveListening); !ok {
		return err
	}
	for waiting := m.before(api.MoveSwitched); len(waiting) > 0; waiting = m.before(api.MoveSwitched) { // nodes may join
		for _, n := range waiting {
			if ok, err := m.switchNode(ctx, n.Name); !ok {
				return errors.Join(err, m.refresh(ctx))
			}
		}
		if err := m.refresh(ctx); err != nil {
			return err
		}
	}
	m.Verdict = fmt.Sprintf("All traffic between nodes now takes weave-cni, and %s still attaches the pods. "+
		"Next: kubectl weave migrate --finish, or --rollback.", m.From.Title())
	return m.give(ctx, api.StepSwitch, "") // a node that joins from now on switches by itself
}

// plan looks at every node, unless the agents run already and hold the ports that it would look at.
func (m *move) plan(ctx context.Context) (settings manifest.Settings, err error) {
	if err := m.readFlannel(ctx); err != nil {
		return settings, err
	}
	if m.state.IsMoving() {
		settings = m.state.Settings().AfterMove().With(m.given)
		if before := m.state.Settings().Ranges(); !slices.Equal(before, settings.Ranges()) {
			return settings, usagef("the move began with the range %s; to change that, run --rollback first", usertext.Join(before, ","))
		} else if settings.Variable("WEAVE_ENCRYPTION") != m.state.Settings().Variable("WEAVE_ENCRYPTION") {
			return settings, usagef("a move keeps encryption as it is; change WEAVE_ENCRYPTION once the move is over")
		}
		if m.dryRun { // a real run waits for these nodes
			m.Findings = append(m.Findings, m.state.NodesNotReady()...)
		}
	} else if settings, err = m.check(ctx); err != nil {
		return settings, err
	}
	m.describe(settings)
	title := m.From.Title()
	m.Plan = []string{
		fmt.Sprintf("Start the DaemonSet %s beside %s. Its agents enforce policy and listen, but send nothing.", api.MoveName, title),
		fmt.Sprintf("Switch %s to our tunnels, one at a time. Each is proven before the next, and one that fails stays on %s.",
			diagnose.Plural(len(m.before(api.MoveSwitched)), "node"), title),
		fmt.Sprintf("Stop there, with %s still attaching all pods, until you run this with --finish or --rollback.", title),
	}
	return settings, nil
}

func (m *move) describe(settings manifest.Settings) {
	m.Image, m.Env = settings.Image, map[string]string{}
	for _, v := range settings.Env {
		if v.Value != "" {
			m.Env[v.Name] = v.Value
		}
	}
}

func (m *move) readFlannel(ctx context.Context) error {
	if m.From.Name != api.Flannel {
		return nil
	}
	for _, name := range m.From.ConfigMaps() {
		config, err := m.api.ConfigMaps(m.From.DaemonSet.Namespace).Get(ctx, name)
		if err != nil {
			return err
		} else if config != nil && config.Data[diagnose.FlannelConfigKey] != "" {
			m.flannelConfig = name
			m.From.ReadFlannel(config.Data[diagnose.FlannelConfigKey])
		}
	}
	return nil
}

func (m *move) check(ctx context.Context) (settings manifest.Settings, err error) {
	f, old := diagnose.MoveFacts{Old: m.From}, m.From.DaemonSet
	var errs [4]error
	f.Environment, errs[0] = m.readEnvironment(ctx)
	f.DaemonSets = m.daemonSets
	f.Daemons, errs[1] = m.api.Pods(old.Namespace).List(ctx, client.Selectors{Labels: metav1.FormatLabelSelector(old.Spec.Selector)})
	f.Policies, errs[2] = m.api.Policies("").List(ctx, everything)
	f.HasSecret, errs[3] = m.hasPassword(ctx)
	if err := errors.Join(errs[:]...); err != nil {
		return settings, err
	}
	preset := m.state.Suggested(diagnose.Environment{})
	preset.Env = nil
	settings = manifest.Defaults().With(preset).With(m.From.Settings(m.given))
	up := diagnose.Where(m.state.Nodes, func(n *diagnose.Node) bool { return !n.Silent })
	if f.Surveys, err = m.survey(ctx, up, settings.With(manifest.Settings{From: m.From.Name})); err != nil {
		return settings, err
	}
	m.From.ReadSurveys(f.Surveys)
	bin, conf := diagnose.RuntimeDirs(f.Surveys, settings.BinDir, settings.ConfDir)
	settings = manifest.Defaults().With(manifest.Settings{BinDir: bin, ConfDir: conf}).With(m.From.Settings(m.given))
	m.Findings = m.state.MovePreflight(settings, f)
	return settings, nil
}

func (m *move) hasPassword(ctx context.Context) (bool, error) {
	secret, err := m.api.Secrets(api.Namespace).Get(ctx, manifest.SecretName)
	return secret != nil && len(secret.Data[manifest.SecretKey]) > 0, err
}

// startAgents writes the order first, so that a later run finds whatever this one leaves.
func (m *move) startAgents(ctx context.Context, settings manifest.Settings) error {
	step, through := api.StepListen, ""
	if m.step() == api.StepSwitch {
		step, through = api.StepSwitch, cleanName(m.order.Data[api.MoveThroughKey])
	}
	if err := m.give(ctx, step, through); err != nil {
		return err
	}
	if settings.Variable("WEAVE_ENCRYPTION") == api.EncryptionRequired {
		if err := m.copyPassword(ctx); err != nil {
			return err
		}
	}
	m.progress.say("Starting the agents")
	if err := m.applyAll(ctx, manifest.MoveObjects(settings, m.From.Name)); err != nil || m.From.Name != api.Flannel {
		return err
	}
	if wanted, err := m.wantsAdmissionPolicy(ctx); err != nil {
		return err
	} else if !wanted || !settings.EnforcesPolicy() {
		return m.deleteJoinPolicy(ctx) // of an earlier run
	}
	return m.applyAll(ctx, manifest.JoinPolicy())
}

// deleteJoinPolicy does not need the rights to it under --admission-policy=false.
func (m *move) deleteJoinPolicy(ctx context.Context) error {
	if err := m.deleteAll(ctx, manifest.JoinPolicy()); m.admissionPolicy || !errors.Is(err, client.ErrPermission) {
		return err
	}
	return nil
}

// copyPassword puts Weave Net's where our manifest reads it. The two networks share no key, so failing that a new one will do.
func (m *move) copyPassword(ctx context.Context) error {
	if has, err := m.hasPassword(ctx); has || err != nil {
		return err
	}
	password := ""
	if variable := reduce.Password(&m.From.DaemonSet.Spec.Template.Spec); variable != nil {
		password = variable.Value
		if from := variable.ValueFrom; from != nil && from.SecretKeyRef != nil {
			secret, err := m.api.Secrets(api.Namespace).Get(ctx, from.SecretKeyRef.Name)
			if err != nil {
				return err
			} else if secret != nil {
				password = string(secret.Data[from.SecretKeyRef.Key])
			}
		}
	}
	secret := manifest.Password([]byte(cmp.Or(strings.TrimSpace(password), rand.Text())))
	if existing, err := m.api.Secrets(api.Namespace).Get(ctx, secret.Name); err != nil {
		return err
	} else if existing != nil {
		secret.Labels = nil // it has other keys, so a rollback must leave it
	}
	return m.api.Secrets(api.Namespace).Apply(ctx, secret.Name, secret)
}

// switchNode reads only that Node, since it does so again and again for each node of the cluster.
func (m *move) switchNode(ctx context.Context, name string) (bool, error) {
	if err := m.give(ctx, api.StepSwitch, name); err != nil {
		return false, err
	}
	ok, err := m.await(ctx, func() ([]*diagnose.Node, error) {
		object, err := m.api.Nodes().Get(ctx, name)
		if object == nil {
			return nil, err
		}
		n := &diagnose.Node{Node: reduce.Node(object), Object: object}
		return diagnose.Where([]*diagnose.Node{n}, isBefore(api.MoveSwitched)), nil
	})
	if ok {
		m.progress.say("%s has switched", name)
	}
	return ok, err
}
