package kubectl

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"weave-cni/internal/agent/reduce"
	"weave-cni/internal/api"
	"weave-cni/internal/kubectl/client"
	"weave-cni/internal/kubectl/diagnose"
	"weave-cni/internal/kubectl/manifest"
)

// A checkRun is one run of check, from its first object to the deletion of its last.
type checkRun struct {
	*tool
	objects manifest.Check
	result  *diagnose.Check
	plan    api.CheckPlan
	nodes   []*diagnose.Node       // those that are still in the test
	clients map[string]*corev1.Pod // by node
}

func (t *tool) check(ctx context.Context, state *diagnose.State, nodes []*diagnose.Node, s manifest.Settings) (*diagnose.Check, error) {
	name := manifest.CheckPrefix + rand.String(5)
	r := &checkRun{
		tool: t, objects: manifest.Check{Name: name, Namespace: name, Settings: s}, clients: map[string]*corev1.Pod{},
		plan: api.CheckPlan{Servers: map[string][]netip.Addr{}, DNSName: "kubernetes.default.svc"},
		result: &diagnose.Check{
			Nodes: diagnose.Names(nodes), Total: len(state.Nodes), Untested: map[string]string{}, Skipped: map[string]string{},
			Results: []api.CheckResult{},
		},
	}
	if given := t.givenNamespace(); given != "" {
		r.objects.Namespace = given
	}
	if r.objects.Namespace != api.Namespace { // the Secrets are there, and the nodes have the image
		r.objects.Settings.PullSecrets = nil
	}
	for _, n := range nodes {
		if n.Silent || n.Agent == nil {
			r.result.Untested[n.Name] = state.Absence(n).Symptom
		} else {
			r.nodes = append(r.nodes, n)
		}
	}
	t.sweep(ctx)
	defer r.cleanUp(ctx)
	for _, step := range []func(context.Context) error{r.chooseTests, r.prepare, r.startPods, r.testNetwork, r.testPolicy} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	r.result.Conclude()
	return r.result, nil
}

func (r *checkRun) chooseTests(ctx context.Context) error {
	dns, err := r.api.Services(api.Namespace).List(ctx, client.Selectors{Labels: "k8s-app=kube-dns"})
	if len(dns) == 0 {
		r.result.Skipped[api.TestDNS] = "the cluster has no DNS Service"
	}
	if !r.objects.Settings.CarriesMulticast() {
		r.result.Skipped[api.TestMulticast] = "multicast stays on its node (WEAVE_MULTICAST=off)"
	}
	if !r.objects.Settings.EnforcesPolicy() {
		r.result.Skipped[api.TestPolicy] = "policy is not enforced (EXPECT_NPC=0)"
	}
	r.plan.Tests = slices.DeleteFunc(slices.Clone(diagnose.Tests), func(test string) bool {
		return r.result.Skipped[test] != "" || test == api.TestPolicy
	})
	return err
}

// prepare makes the namespace and the Service.
func (r *checkRun) prepare(ctx context.Context) error {
	ctx, cancel := cleanupContext(ctx) // so that nothing is created behind the clean-up's back
	defer cancel()
	r.progress.say("Starting %s in the namespace %s", diagnose.Plural(2*len(r.nodes), "pod"), r.objects.Namespace)
	if r.ownsNamespace() {
		if _, err := r.api.Namespaces().Create(ctx, r.objects.OwnNamespace()); err != nil {
			return fmt.Errorf("%w; with -n the check uses a namespace that exists", err)
		}
	}
	service, err := r.api.Services(r.objects.Namespace).Create(ctx, r.objects.Service())
	if err != nil {
		return err
	}
	for _, text := range service.Spec.ClusterIPs {
		r.plan.Service = reduce.AppendAddr(r.plan.Service, text)
	}
	// The API refuses pods until a controller has made the namespace's ServiceAccount.
	_, err = poll(ctx, 15*time.Second, func() (bool, error) {
		account, err := r.api.ServiceAccounts(r.objects.Namespace).Get(ctx, "default")
		return account != nil, err
	})
	return err
}

func (r *checkRun) ownsNamespace() bool { return r.objects.Namespace == r.objects.Name }

func (r *checkRun) startPods(ctx context.Context) error {
	answers, err := onEach(ctx, r.tool, "Starting pods", r.nodes, r.startPair)
	for _, a := range keepAnswered(r, answers) {
		r.plan.Servers[a.Node.Name], r.clients[a.Node.Name] = diagnose.AddrsOf(a.Value[0]), a.Value[1]
	}
	// A pod may lack the family of the Service's address, as in an IPv4 network on a cluster whose Services are IPv6 first.
	for addrs := range maps.Values(r.plan.Servers) {
		r.plan.Service = slices.DeleteFunc(r.plan.Service, func(service netip.Addr) bool {
			return !slices.ContainsFunc(addrs, func(a netip.Addr) bool { return a.Is4() == service.Is4() })
		})
	}
	return err
}

// startPair returns the server and the client.
func (r *checkRun) startPair(ctx context.Context, n *diagnose.Node) (pods [2]*corev1.Pod, err error) {
	creating, cancel := cleanupContext(ctx)
	defer cancel()
	for i, role := range []string{manifest.Server, manifest.Client} {
		if pods[i], err = r.api.Pods(r.objects.Namespace).Create(creating, r.objects.Pod(role, n.Name)); err != nil {
			return pods, err
		}
	}
	for i := range pods {
		if pods[i], err = r.awaitPod(ctx, pods[i], diagnose.IsServing); err != nil {
			return pods, err
		}
	}
	return pods, nil
}

func (r *checkRun) testNetwork(ctx context.Context) error {
	r.progress.say("Sending packets")
	return r.probe(ctx, func(string) api.CheckPlan { return r.plan })
}

// testPolicy takes only pairs that have connected: between others a denial would prove nothing.
func (r *checkRun) testPolicy(ctx context.Context) error {
	if r.result.Skipped[api.TestPolicy] != "" || len(r.nodes) == 0 {
		return nil
	}
	r.progress.say("Applying a policy")
	creating, cancel := cleanupContext(ctx)
	defer cancel()
	if _, err := r.api.Policies(r.objects.Namespace).Create(creating, r.objects.Policy()); err != nil {
		return err
	}
	return r.probe(ctx, func(from string) api.CheckPlan {
		servers := maps.Clone(r.plan.Servers)
		maps.DeleteFunc(servers, func(to string, _ []netip.Addr) bool { return !r.result.Passed(api.TestConnect, from, to) })
		return api.CheckPlan{Tests: []string{api.TestPolicy}, Servers: servers}
	})
}

func (r *checkRun) probe(ctx context.Context, planFor func(node string) api.CheckPlan) error {
	answers, err := onEach(ctx, r.tool, "Testing", r.nodes,
		func(ctx context.Context, n *diagnose.Node) (results []api.CheckResult, err error) {
			err = r.api.Run(ctx, r.clients[n.Name], r.timeout, &results, api.AgentPath, api.TaskProbe, string(toJSON(planFor(n.Name))))
			return results, err
		})
	for _, a := range keepAnswered(r, answers) {
		for _, result := range a.Value {
			result.From = a.Node.Name
			r.result.Results = append(r.result.Results, result)
		}
	}
	return err
}

// keepAnswered takes the nodes that have failed out of the test, and returns the others' answers.
func keepAnswered[T any](r *checkRun, answers []diagnose.Answer[T]) (kept []diagnose.Answer[T]) {
	r.nodes = nil
	for _, a := range answers {
		if a.Err != nil {
			r.result.Untested[a.Node.Name] = a.Err.Error()
		} else {
			r.nodes, kept = append(r.nodes, a.Node), append(kept, a)
		}
	}
	return kept
}

// cleanUp forces out only the pods that their kubelets have not removed in time, as on a node that has died.
func (r *checkRun) cleanUp(ctx context.Context) {
	const gracePeriod = 10 * time.Second
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	r.progress.say("Cleaning up")
	name, namespace, pods := r.objects.Name, r.objects.Namespace, r.api.Pods(r.objects.Namespace)
	deletePods := func(force bool) (noneLeft bool, err error) {
		left, err := pods.List(ctx, client.Selectors{Labels: r.objects.Selector()})
		for _, pod := range left {
			if force || pod.DeletionTimestamp == nil {
				deleteErr := pods.Delete(ctx, pod.Name, force)
				err = errors.Join(err, deleteErr)
			}
		}
		return len(left) == 0, err
	}
	policyErr := r.api.Policies(namespace).Delete(ctx, name, false)
	serviceErr := r.api.Services(namespace).Delete(ctx, name, false)
	gone, podsErr := poll(ctx, gracePeriod, func() (bool, error) { return deletePods(false) })
	if !gone {
		_, podsErr = deletePods(true)
	}
	err := errors.Join(policyErr, serviceErr, podsErr)
	if r.ownsNamespace() { // which takes all else with it
		err = r.api.Namespaces().Delete(ctx, namespace, false)
	}
	if err != nil && !errors.Is(err, client.ErrPermission) {
		r.progress.say("warning: objects with the label %s may be left in %s: %v", r.objects.Selector(), namespace, err)
	} else if !gone && podsErr != nil {
		r.progress.say("warning: pods with the label %s may be left in %s: %v", r.objects.Selector(), namespace, podsErr)
	}
}
