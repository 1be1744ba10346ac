package kubectl

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"weave-cni/internal/api"
	"weave-cni/internal/kubectl/client"
	"weave-cni/internal/kubectl/diagnose"
	"weave-cni/internal/kubectl/manifest"
)

// finishMove deletes the order last, so that a later run knows that there is more to do.
func (m *move) finishMove(ctx context.Context) error {
	if !m.state.IsMoving() && !m.installed {
		return faultError{errors.New("the agents of the move are not there; run kubectl weave migrate first")}
	}
	if m.From != nil {
		m.Findings = m.state.FinishPreflight()
	}
	m.Plan = []string{
		"Delete the old network's DaemonSet. There is no way back from that. " +
			"New pods wait for some seconds, until it has stopped everywhere.",
		"Adopt its pods where they run, install our plugin, and remove its links, rules and files.",
		fmt.Sprintf("Hand each node over to the DaemonSet %s, as a plain install, and delete %s.", api.AppName, api.MoveName),
	}
	if proceed, err := m.announce(ctx, "Finish the move of"); !proceed {
		return err
	}
	m.Verdict = "The move is not finished. Once the cause is fixed, run kubectl weave migrate --finish again."
	if m.state.IsMoving() {
		if ok, err := m.replaceOldNetwork(ctx); !ok {
			return err
		}
		if ok, err := m.installPlain(ctx); !ok {
			return err
		}
	}
	m.progress.say("Deleting the objects of the move")
	if err := m.removeAgents(ctx, func(key string) bool { return strings.HasPrefix(key, "flannel.alpha.coreos.com/") }); err != nil {
		return err
	}
	m.Verdict = "The cluster runs weave-cni. Old pods may run for as long as they like; kubectl weave status counts them."
	configMaps := m.api.ConfigMaps(api.Namespace)
	if err := configMaps.Delete(ctx, api.AppName, false); err != nil { // Weave Net's list of peers
		return err
	}
	return configMaps.Delete(ctx, api.MoveName, false)
}

func (m *move) replaceOldNetwork(ctx context.Context) (bool, error) {
	if m.installed {
		return true, nil
	}
	if err := m.give(ctx, api.StepFinish, ""); err != nil {
		return false, err
	}
	if m.From != nil {
		if ok, err := m.awaitAll(ctx, api.MoveFinishing); !ok {
			return false, err
		}
		if err := m.readFlannel(ctx); err != nil {
			return false, err
		}
		m.progress.say("Deleting %s", m.From.Title())
		if err := m.deleteAll(ctx, m.oldObjects()); err != nil {
			return false, err
		}
	}
	m.progress.say("Waiting for the nodes to take over its pods")
	return m.awaitAll(ctx, api.MoveDone)
}

// oldObjects has the DaemonSets last, since they tell of the rest. Weave Net's other objects have the names of ours, which replace them.
func (m *move) oldObjects() (objects []*unstructured.Unstructured) {
	old, d := m.From, m.From.DaemonSet
	if old.Name == api.Flannel {
		if m.flannelConfig != "" {
			objects = append(objects, manifest.Reference("v1", "ConfigMap", d.Namespace, m.flannelConfig))
		}
		if account := d.Spec.Template.Spec.ServiceAccountName; strings.Contains(account, api.Flannel) {
			const rbac = "rbac.authorization.k8s.io/v1"
			objects = append(objects, manifest.Reference(rbac, "ClusterRoleBinding", "", account),
				manifest.Reference(rbac, "ClusterRole", "", account), manifest.Reference("v1", "ServiceAccount", d.Namespace, account))
		}
	}
	for _, idle := range m.daemonSets { // those for other architectures
		if idle != d && diagnose.NetworkOf(idle) == old.Name {
			objects = append(objects, manifest.Reference("apps/v1", "DaemonSet", idle.Namespace, idle.Name))
		}
	}
	return append(objects, manifest.Reference("apps/v1", "DaemonSet", d.Namespace, d.Name))
}

// installPlain starts the agents that stay. Each takes its node over from the agent of the move.
func (m *move) installPlain(ctx context.Context) (bool, error) {
	withPolicy, err := m.wantsAdmissionPolicy(ctx)
	if err != nil {
		return false, err
	}
	if err := m.apply(ctx, m.state.Settings().AfterMove().With(m.given), withPolicy, false); err != nil {
		return false, err
	}
	state, finished, err := m.awaitAgents(ctx, m.timeout)
	if err != nil || finished {
		return finished, err
	}
	status, err := m.status(ctx, state)
	status.Findings = append(status.Findings, diagnose.MoveFailure(api.AppName, "its agents have not all become ready"))
	m.Findings = status.Findings
	return false, err
}

// rollBack deletes the order last too.
func (m *move) rollBack(ctx context.Context) error {
	hasStopped := func(n *diagnose.Node) bool { return n.Published.Move.HasReached(api.MoveStopped) }
	if m.From == nil || m.installed || slices.ContainsFunc(m.state.Nodes, hasStopped) {
		return faultError{errors.New("the old network has been deleted, so there is no way back; run kubectl weave migrate --finish")}
	}
	m.Plan = []string{
		"Switch every node back to " + m.From.Title() + ".",
		"Remove our tunnels, routes and rules from each node, and then our objects.",
	}
	if proceed, err := m.announce(ctx, "Roll back"); !proceed {
		return err
	}
	m.Verdict = "The rollback is not complete. Once the cause is fixed, run kubectl weave migrate --rollback again."
	if err := m.give(ctx, api.StepRollback, ""); err != nil {
		return err
	}
	ok, err := m.await(ctx, func() ([]*diagnose.Node, error) {
		err := m.refresh(ctx)
		return diagnose.Where(m.state.Nodes, func(n *diagnose.Node) bool {
			state := n.Published.Move.State
			return state != api.MoveUndone && (state != "" || n.CanBeAsked()) // an agent that never ran has changed nothing
		}), err
	})
	if !ok {
		return err
	}
	m.progress.say("Deleting our objects")
	if err := m.removeAgents(ctx, manifest.IsOurs); err != nil {
		return err
	}
	secret, err := m.api.Secrets(api.Namespace).Get(ctx, manifest.SecretName)
	if err != nil {
		return err
	}
	objects := slices.DeleteFunc(manifest.Objects(manifest.Settings{}),
		func(o *unstructured.Unstructured) bool { return o.GetName() == api.AppName })
	if secret != nil && secret.Labels["name"] == api.MoveName {
		objects = append(objects, manifest.Reference("v1", "Secret", api.Namespace, secret.Name))
	}
	m.Verdict = "All is as it was before the move."
	return m.deleteAll(ctx, append(objects, manifest.Reference("v1", "ConfigMap", api.Namespace, api.MoveName)))
}

// removeAgents deletes the objects that have the move's name, and once its agents are gone, some of the Nodes' annotations.
func (m *move) removeAgents(ctx context.Context, isUnwanted func(annotation string) bool) error {
	if err := m.deleteJoinPolicy(ctx); err != nil { // first, since it has flannel wait for the agents
		return err
	}
	if err := m.api.DaemonSets(api.Namespace).Delete(ctx, api.MoveName, false); err != nil {
		return err
	}
	_, err := poll(ctx, m.timeout, func() (bool, error) { // a node that is down keeps its pod, which does no harm
		left, err := m.api.Pods(api.Namespace).List(ctx, client.Selectors{Labels: "name=" + api.MoveName})
		return len(left) == 0, err
	})
	if err == nil {
		err = m.refresh(ctx)
	}
	for _, n := range m.state.Nodes {
		if patch := manifest.WithoutAnnotations(n.Object, isUnwanted); patch != nil && err == nil {
			err = m.api.Nodes().PatchStatus(ctx, n.Name, patch)
		}
		n.Published.Move = api.Move{}
	}
	if err != nil {
		return err
	}
	objects := manifest.MoveObjects(manifest.Settings{}, "")
	return m.deleteAll(ctx, slices.DeleteFunc(objects, func(o *unstructured.Unstructured) bool { return o.GetName() != api.MoveName }))
}
