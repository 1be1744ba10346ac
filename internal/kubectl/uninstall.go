package kubectl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"weave-cni/internal/api"
	"weave-cni/internal/kubectl/client"
	"weave-cni/internal/kubectl/diagnose"
	"weave-cni/internal/kubectl/manifest"
)

type removal struct {
	Complete  bool                `json:"complete"`
	Cleaned   []string            `json:"cleanedNodes"`
	Unreached map[string]string   `json:"unreachedNodes"` // and why
	Warnings  map[string][]string `json:"warnings"`       // by node
	// RetryCommand finishes the work, once the unreached nodes are back.
	RetryCommand string `json:"retryCommand,omitempty"`
	HelmRelease  string `json:"helmRelease,omitempty"` // whose record is left
}

// nodeRemoval is what weave uninstall --json prints.
type nodeRemoval struct {
	Warnings []string `json:"warnings"`
	Error    string   `json:"error"`
}

func (t *tool) uninstallCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove weave-cni from the cluster and from every node",
		Long: `Delete the agents, run a short-lived pod on each node that removes our links, rules and files, remove our annotations and
the condition from each Node, and delete the rest of our objects. Running pods lose their network. The Secret is kept.

It asks first, unless --yes is given. It is safe to run again, as for a node that was down, or after helm uninstall.`,
		Example: "  kubectl weave uninstall\n  kubectl weave uninstall --yes",
		Args:    operands(0, 0),
	}
	var flags settingFlags
	flags.addImageAndDirs(cmd, "if the DaemonSet is gone: ")
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask")
	return t.onCluster(cmd, 2*time.Minute, func(ctx context.Context, _ []string) error {
		given, err := flags.parse()
		if err != nil {
			return err
		}
		state, err := t.readState(ctx)
		if err = cmp.Or(err, refuseDuringMove(state)); err != nil {
			return err
		} else if state.Objects.DaemonSet != nil && !state.Installed() {
			return faultError{errors.New("the DaemonSet weave-net is that of Weave Net, and not ours; nothing was changed")}
		}
		nodes := state.TouchedNodes()
		if err := t.announceUninstall(ctx, state, nodes); err != nil {
			return err
		}
		if !*yes {
			if err := t.confirm(ctx, "Uninstall?"); err != nil {
				return err
			}
		}
		r, err := t.uninstall(ctx, state, nodes, given)
		if err != nil {
			return err
		}
		return t.conclude(r.Complete, r, func(s *screen) { drawRemoval(s, r) })
	})
}

func (t *tool) announceUninstall(ctx context.Context, state *diagnose.State, nodes []*diagnose.Node) error {
	attached, ranges := 0, state.PodRanges()
	err := t.api.Pods("").Each(ctx, client.Selectors{}, func(pod *corev1.Pod) {
		if h, onPodNetwork := diagnose.HolderOf(pod); onPodNetwork && h.IsIn(ranges) {
			attached++
		}
	})
	if err != nil {
		return err
	}
	t.progress.say("This removes weave-cni from %s of the cluster at %s.", diagnose.Plural(len(nodes), "node"), t.api.Host())
	if attached > 0 {
		t.progress.say("%s will lose the network, and until another is installed the runtime may not be able to delete them.",
			diagnose.Plural(attached, "pod"))
	}
	return nil
}

func (t *tool) uninstall(ctx context.Context, state *diagnose.State, nodes []*diagnose.Node, given manifest.Settings) (removal, error) {
	r := removal{Cleaned: []string{}, Unreached: map[string]string{}, Warnings: map[string][]string{}}
	r.HelmRelease = state.HelmRelease()
	given = state.Settings().With(given)
	given.Env = nil // they may be why the agents do not start
	given.Image = cmp.Or(given.Image, state.KnownImage(), manifest.Defaults().Image)
	// Find out that we may start pods before we take the agents away.
	if len(nodes) > 0 {
		if err := t.api.Pods(api.Namespace).TryCreate(ctx, manifest.UninstallPod(given, nodes[0].Name)); err != nil {
			return r, fmt.Errorf("%w; nothing was changed", err)
		}
	}
	t.sweep(ctx)
	t.progress.say("Stopping the agents")
	if err := t.api.DaemonSets(api.Namespace).Delete(ctx, api.AppName, false); err != nil {
		return r, err
	}
	t.progress.say("Cleaning %s", diagnose.Plural(len(nodes), "node"))
	answers, err := onEach(ctx, t, "Cleaning", nodes, func(ctx context.Context, n *diagnose.Node) ([]string, error) {
		return t.cleanNode(ctx, n, given)
	})
	for _, a := range answers {
		if a.Err != nil {
			r.Unreached[a.Node.Name] = a.Err.Error()
		} else {
			r.Cleaned = append(r.Cleaned, a.Node.Name)
		}
		if len(a.Value) > 0 {
			r.Warnings[a.Node.Name] = a.Value
		}
	}
	r.Complete = len(r.Unreached) == 0
	if !r.Complete {
		r.RetryCommand = retryCommand(given)
	}
	if err == nil {
		err = t.deleteObjects(ctx)
	}
	if err != nil {
		t.progress.say("To finish: %s", retryCommand(given))
	}
	return r, err
}

// cleanNode removes the Node's annotations last, so that they mark it as one that a later run must clean.
func (t *tool) cleanNode(ctx context.Context, n *diagnose.Node, s manifest.Settings) (warnings []string, err error) {
	if n.Silent {
		return nil, errors.New("the node is down")
	}
	if err := t.awaitNoAgent(ctx, n); err != nil {
		return nil, err
	}
	if s.BinDir == "" || s.ConfDir == "" {
		found, err := runTask[api.Survey](ctx, t, manifest.SurveyPod(s, n.Name))
		if err != nil {
			return nil, err
		} else if found.Runtime == "" {
			return nil, errors.New("its runtime's directories are unknown; give --bin-dir and --conf-dir")
		}
		bin, conf := diagnose.RuntimeDirs([]diagnose.Answer[api.Survey]{{Value: found}}, manifest.Defaults().BinDir, "")
		s.BinDir, s.ConfDir = cmp.Or(s.BinDir, bin), cmp.Or(s.ConfDir, conf)
	}
	outcome, err := runTask[nodeRemoval](ctx, t, manifest.UninstallPod(s, n.Name))
	if err != nil {
		return nil, err
	} else if outcome.Error != "" {
		return outcome.Warnings, errors.New(outcome.Error)
	}
	object, err := t.api.Nodes().Get(ctx, n.Name) // the agent may have added annotations since the list
	if err == nil && object != nil {
		err = t.api.Nodes().PatchStatus(ctx, n.Name, manifest.ForgetNode(object))
	}
	return outcome.Warnings, err
}

func (t *tool) awaitNoAgent(ctx context.Context, n *diagnose.Node) error {
	gone, err := poll(ctx, t.timeout, func() (bool, error) {
		left, err := t.api.Pods(api.Namespace).List(ctx, client.Selectors{Labels: api.AgentSelector, Fields: "spec.nodeName=" + n.Name})
		return len(left) == 0, err
	})
	if err == nil && !gone {
		return fmt.Errorf("its agent has not stopped in %v", t.timeout)
	}
	return err
}

// deleteObjects takes the blocks and reports along, with their definitions.
func (t *tool) deleteObjects(ctx context.Context) error {
	t.progress.say("Deleting the other objects")
	objects := append(manifest.Objects(manifest.Settings{}), manifest.AdmissionPolicy()...)
	slices.Reverse(objects)
	return t.deleteAll(ctx, objects)
}

func (t *tool) deleteAll(ctx context.Context, objects []*unstructured.Unstructured) error {
	for _, object := range objects {
		if err := t.api.Like(object).Delete(ctx, object.GetName(), false); err != nil {
			return err
		}
	}
	return nil
}

func retryCommand(s manifest.Settings) string {
	command := "kubectl weave uninstall --image " + s.Image
	for _, secret := range s.PullSecrets {
		command += " --image-pull-secret " + secret.Name
	}
	if s.BinDir != "" && s.ConfDir != "" {
		command += fmt.Sprintf(" --bin-dir %s --conf-dir %s", s.BinDir, s.ConfDir)
	}
	return command
}

func drawRemoval(s *screen, r removal) {
	for _, node := range slices.Sorted(maps.Keys(r.Warnings)) {
		for _, warning := range r.Warnings[node] {
			s.line("warning: %s: %s", node, warning)
		}
	}
	for _, node := range slices.Sorted(maps.Keys(r.Unreached)) {
		s.line("%s was not cleaned: %s", node, r.Unreached[node])
	}
	if r.Complete && len(r.Cleaned) == 0 {
		s.line("Nothing of weave-cni is left in the API, and no node shows a sign of it.")
	} else {
		s.line("Removed weave-cni from the API, and from %s.", diagnose.Plural(len(r.Cleaned), "node"))
	}
	if !r.Complete {
		s.line("For the rest, once they are back: %s", r.RetryCommand)
	}
	if r.HelmRelease != "" {
		s.line("Helm still has its record of the release: helm uninstall %s", r.HelmRelease)
	}
}
