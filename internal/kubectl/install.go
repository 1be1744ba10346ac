package kubectl

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"weave-cni/internal/api"
	"weave-cni/internal/kubectl/diagnose"
	"weave-cni/internal/kubectl/manifest"
	"weave-cni/internal/usertext"
)

type installOptions struct {
	settingFlags
	encrypt, admissionPolicy, dryRun, force bool
	wait                                    time.Duration
}

type installation struct {
	Healthy         bool               `json:"healthy"`
	Applied         bool               `json:"applied"`
	Image           string             `json:"image"`
	Ranges          []netip.Prefix     `json:"ranges"`
	BinDir          string             `json:"binDir"`
	ConfDir         string             `json:"confDir"`
	AdmissionPolicy bool               `json:"admissionPolicy"`
	Findings        []diagnose.Finding `json:"findings"` // of the checks before the install
	Status          *diagnose.Status   `json:"status,omitempty"`
}

func (t *tool) installCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Check the cluster, install or upgrade, and wait",
		Long: `Check the ranges, other networks, kube-proxy's mode and the runtime's directories; apply; and wait for the agents.

To look at the nodes it runs a short-lived pod on up to 10 of them. If a check fails, nothing is applied.
On a cluster that has weave-cni it is an upgrade, and keeps the image, variables and directories that no flag names.`,
		Example: "  kubectl weave install --image registry.example.com/weave-kube:1.0\n" +
			"  kubectl weave install --image registry.example.com/weave-kube:1.0 --range 10.64.0.0/16 --encrypt --dry-run",
		Args: operands(0, 0),
	}
	var o installOptions
	o.add(cmd, "")
	flags := cmd.Flags()
	flags.StringArrayVar(&o.env, "env", nil,
		"a variable for the agents, as NAME=VALUE, or NAME= for its default; it may be given several times")
	flags.BoolVar(&o.encrypt, "encrypt", false, "create the Secret "+manifest.SecretName+" with a random password, unless it exists")
	flags.BoolVar(&o.admissionPolicy, "admission-policy", true, "hold each agent to its own node's objects, on Kubernetes 1.30 or later")
	flags.BoolVar(&o.dryRun, "dry-run", false, "only check")
	flags.BoolVar(&o.force, "force", false, "apply even if a check fails")
	flags.DurationVar(&o.wait, "wait", 5*time.Minute, "give up once no further agent has become ready for this long; 0 does not wait")
	return t.onCluster(cmd, 2*time.Minute, func(ctx context.Context, _ []string) error {
		result, err := t.install(ctx, o)
		if err != nil {
			return err
		}
		return t.conclude(result.Healthy, result, func(s *screen) { drawInstallation(s, result) })
	})
}

func (t *tool) install(ctx context.Context, o installOptions) (result installation, err error) {
	given, err := o.parse()
	if err != nil {
		return result, err
	}
	state, err := t.readState(ctx)
	if err != nil {
		return result, err
	}
	if err := refuseDuringMove(state); err != nil {
		return result, err
	}
	if err := refuseInstall(state, o.encrypt); err != nil {
		return result, faultError{err}
	}
	p, err := t.planInstall(ctx, state, state.Nodes, given)
	result = installation{
		Healthy: noFailure(p.findings), Image: p.settings.Image, Ranges: p.settings.Ranges(), BinDir: p.settings.BinDir,
		ConfDir: p.settings.ConfDir, AdmissionPolicy: o.admissionPolicy && p.env.AtLeast("1.30"), Findings: p.findings,
	}
	if err != nil || o.dryRun || (!result.Healthy && !o.force) {
		return result, err
	}
	widened := p.settings
	widened.DeadNodes = len(diagnose.Where(state.Nodes, func(n *diagnose.Node) bool { return n.Silent }))
	if err := t.apply(ctx, widened, result.AdmissionPolicy, o.encrypt); err != nil {
		return result, fmt.Errorf("%w; it is safe to run this again", err)
	}
	result.Applied, result.Healthy = true, true
	if o.wait <= 0 {
		return result, nil
	}
	state, finished, err := t.awaitAgents(ctx, o.wait)
	if err == nil && widened.DeadNodes > 0 { // later updates take one node at a time again
		objects := manifest.Objects(p.settings)
		daemonSet := objects[len(objects)-1]
		err = t.api.Like(daemonSet).Apply(ctx, api.AppName, daemonSet)
	}
	if err != nil {
		return result, err
	}
	status, err := t.status(ctx, state)
	result.Status, result.Healthy = &status, finished && status.Healthy
	return result, err
}

// refuseInstall names what --force cannot get round.
func refuseInstall(state *diagnose.State, encrypt bool) error {
	inClear := func(n *diagnose.Node) bool {
		return len(n.Published.Gateways) > 0 && n.Encryption() == api.EncryptionOff
	}
	switch {
	case state.Objects.DaemonSet == nil:
		return nil
	case !state.Installed():
		return errors.New("the cluster runs Weave Net; move it with kubectl weave migrate")
	case state.HelmRelease() != "":
		return fmt.Errorf("the install belongs to the Helm release %s; change it with helm upgrade", state.HelmRelease())
	case encrypt && slices.ContainsFunc(state.Nodes, inClear):
		return errors.New("--encrypt would cut the nodes off from each other during the update; " +
			"for a running cluster, follow Turning it on, in docs/encryption.md")
	}
	return nil
}

func (t *tool) apply(ctx context.Context, s manifest.Settings, admissionPolicy, encrypt bool) error {
	if encrypt {
		_, err := t.api.Secrets(api.Namespace).Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: manifest.SecretName}, StringData: map[string]string{manifest.SecretKey: rand.Text()},
		})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	objects := manifest.Objects(s)
	if admissionPolicy { // ahead of the DaemonSet
		objects = slices.Insert(objects, len(objects)-1, manifest.AdmissionPolicy()...)
	}
	t.progress.say("Applying %d objects", len(objects))
	return t.applyAll(ctx, objects)
}

func (t *tool) applyAll(ctx context.Context, objects []*unstructured.Unstructured) error {
	for _, object := range objects {
		if err := t.api.Like(object).Apply(ctx, object.GetName(), object); err != nil {
			return err
		}
	}
	return nil
}

// awaitAgents gives up once the rollout has stood still for the timeout, or an agent is past hope.
func (t *tool) awaitAgents(ctx context.Context, timeout time.Duration) (state *diagnose.State, finished bool, err error) {
	t.progress.say("Waiting for the agents")
	var r diagnose.Rollout
	for best, advanced := 0, true; advanced && !r.Finished && !r.Failing && err == nil; best = r.Ready {
		advanced, err = poll(ctx, timeout, func() (bool, error) {
			if state, err = t.readQuietly(ctx); err != nil {
				return false, err
			}
			r = state.Rollout()
			t.progress.update("%d of %d agents are up to date and ready", r.Ready, r.Wanted)
			return r.Finished || r.Failing || r.Ready > best, nil
		})
	}
	if err == nil && !r.Finished {
		t.progress.say("Gave up with %d of %d agents up to date and ready", r.Ready, r.Wanted)
	}
	return state, r.Finished, err
}

func drawInstallation(s *screen, result installation) {
	if result.Status == nil {
		s.field("Image", result.Image)
		s.field("Range", usertext.Join(result.Ranges, ", "))
		s.field("Directories", result.BinDir+", "+result.ConfDir)
	}
	s.findings(result.Findings)
	s.gap()
	switch {
	case result.Status != nil:
		drawStatus(s, *result.Status)
	case result.Applied:
		s.line("Applied; kubectl weave status shows how far the agents are.")
	case result.Healthy:
		s.line("No check stands in the way. Nothing was changed.")
	default:
		s.line("Nothing was changed: %s. --force installs all the same.", tally(result.Findings))
	}
}
