package diagnose

import (
	"fmt"
	"net/netip"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"weave-cni/internal/api"
	"weave-cni/internal/kubectl/manifest"
)

// A beforeMove is two healthy nodes with an old network, of which the first has been surveyed.
type beforeMove struct {
	Objects
	MoveFacts
	found api.OldNetwork
	given string
}

func newBeforeMove(t *testing.T, d *appsv1.DaemonSet) *beforeMove {
	b := &beforeMove{Objects: bare(t, 2), MoveFacts: MoveFacts{Old: oldNetworkOf(d)}, found: api.OldNetwork{Version: "2.8.1"}}
	if b.Old.Name == api.WeaveNet {
		b.DaemonSet = d
	} else {
		b.Old.ReadFlannel(`{"Network": "10.244.0.0/16", "Backend": {"Type": "vxlan"}}`)
	}
	b.DaemonSets = []*appsv1.DaemonSet{d}
	for _, n := range b.Nodes {
		ready := `{spec: {nodeName: ` + n.Name + `}, status: {conditions: [{type: Ready, status: "True"}]}}`
		b.Daemons = append(b.Daemons, patch(t, &corev1.Pod{}, ready))
	}
	return b
}

func (b *beforeMove) preflight() []Finding {
	s := NewState(b.Objects)
	b.Surveys = []Answer[api.Survey]{{Node: s.Nodes[0], Value: api.Survey{
		Runtime: "crio", BinDirs: []string{"/opt/cni/bin"}, ConfDir: "/etc/cni/net.d", HasIPTables: true, SharedRoot: true,
		ProxyMode: "iptables", Old: &b.found,
	}}}
	return s.MovePreflight(manifest.Defaults().With(b.Old.Settings(manifest.Settings{Env: variables(b.given)})), b.MoveFacts)
}

func TestAMoveFromWeaveNetNamesWhatStandsInTheWay(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*beforeMove)
		want   []string
	}{
		"nothing":       {func(*beforeMove) {}, nil},
		"2.9":           {func(b *beforeMove) { b.Old.Version = "2.9.0" }, nil},
		"a build":       {func(b *beforeMove) { b.Old.Version = "git-34de0b1" }, nil},
		"2.7":           {func(b *beforeMove) { b.Old.Version = "2.7.0" }, []string{"failure|must be 2.8 or 2.9"}},
		"not Ready":     {func(b *beforeMove) { b.Nodes[1].Status.Conditions[0].Status = "False" }, []string{"failure|[node2]|not Ready"}},
		"no daemon":     {func(b *beforeMove) { b.Daemons[1].Status.Conditions = nil }, []string{"failure|[node2]|no ready pod"}},
		"an obstacle":   {func(b *beforeMove) { b.found.Obstacles = []string{"a port"} }, []string{"failure|[node1]|a port"}},
		"two ranges":    {func(b *beforeMove) { b.found.Range = prefixes("10.5.0.0/16")[0] }, []string{"failure|10.5.0.0/16 on this node"}},
		"other peers":   {func(b *beforeMove) { b.found.Peers = []string{"node2", "vm"} }, []string{"warning|not Nodes: vm "}},
		"no report":     {func(b *beforeMove) { b.found.Version = "" }, []string{"warning|DaemonSet alone"}},
		"encrypted":     {func(b *beforeMove) { b.Old.Encrypted, b.HasSecret = true, true }, nil},
		"in the clear":  {func(b *beforeMove) { b.Old.Encrypted, b.given = true, "WEAVE_ENCRYPTION=optional" }, []string{"in the clear"}},
		"a larger MTU":  {func(b *beforeMove) { b.Old.MTU, b.given = 1376, "WEAVE_MTU=1400" }, []string{"warning|old pods have 1376"}},
		"a Secret":      {func(b *beforeMove) { b.HasSecret = true }, []string{"failure|does not encrypt"}},
		"no WireGuard":  {func(b *beforeMove) { b.Old.Encrypted, b.found.NoWireGuard = true, true }, []string{"warning|wireguard-go"}},
		"none needed":   {func(b *beforeMove) { b.found.NoWireGuard = true }, nil},
		"Helm's":        {func(b *beforeMove) { b.DaemonSet.Annotations = map[string]string{HelmAnnotation: "x"} }, []string{"come back"}},
		"a third":       {func(b *beforeMove) { b.DaemonSets = append(b.DaemonSets, flannelWith(t, "")) }, []string{"kube-flannel-ds"}},
		"a taken range": {func(b *beforeMove) { b.given = "IPALLOC_RANGE=172.30.0.0/16" }, []string{"failure|weave migrate --range"}},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBeforeMove(t, weaveNetWith(t, ""))
			c.change(b)
			want(t, b.preflight(), c.want...)
		})
	}
}

func TestAMoveFromFlannelNamesWhatStandsInTheWay(t *testing.T) {
	for name, c := range map[string]struct {
		args, backend string
		hasIPv6       bool
		want          []string
	}{
		"VXLAN":           {"--ip-masq", "vxlan", false, nil},
		"host-gw":         {"--kube-subnet-mgr, -ip-masq=true", "host-gw", false, nil},
		"WireGuard":       {"--ip-masq", "wireguard", false, []string{"failure|must be vxlan or host-gw"}},
		"no settings":     {"--ip-masq", "", false, []string{"failure|net-conf.json"}},
		"IPv6":            {"--ip-masq", "vxlan", true, []string{"failure|has IPv6"}},
		"turned off":      {"--ip-masq=false", "vxlan", false, []string{"warning|without --ip-masq"}},
		"no masquerading": {"--kube-subnet-mgr", "vxlan", false, []string{"warning|without --ip-masq"}},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBeforeMove(t, flannelWith(t, c.args))
			b.Old.Backend, b.Old.hasIPv6 = c.backend, c.hasIPv6
			want(t, b.preflight(), c.want...)
		})
	}
}

func TestThePoliciesThatWillBeginToBiteAreNamed(t *testing.T) {
	var policies []*networkingv1.NetworkPolicy
	for name, spec := range map[string]string{
		"plain": "ingress: [{ports: [{port: 80}, {protocol: UDP}]}]",
		"named": "egress: [{ports: [{port: http}]}]",
		"span":  "ingress: [{ports: [{port: 80, endPort: 90}]}]",
	} {
		policies = append(policies, patch(t, &networkingv1.NetworkPolicy{}, `{metadata: {namespace: a, name: `+name+`}, spec: {`+spec+`}}`))
	}
	all := []string{"warning|enforces none: a/named, a/plain, a/span "}
	for name, c := range map[string]struct {
		old   *appsv1.DaemonSet
		given string
		want  []string
	}{
		"Weave Net":      {weaveNetWith(t, ""), "", []string{"named port: a/named ", "more ports|endPort: a/span "}},
		"it stays off":   {weaveNetWith(t, "EXPECT_NPC=0"), "", nil},
		"it is to be on": {weaveNetWith(t, "EXPECT_NPC=0"), "EXPECT_NPC=1", all},
		"flannel":        {flannelWith(t, "--ip-masq"), "", all},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBeforeMove(t, c.old)
			b.Policies, b.given = policies, c.given
			want(t, b.preflight(), c.want...)
		})
	}
}

func TestAMoveCanFinishOnlyOnceEveryNodeHasSwitched(t *testing.T) {
	o := healthy(t, 5)
	o.DaemonSet.Name = api.MoveName
	o.Agents[3].Status.ContainerStatuses[0].Ready = false
	s := NewState(o)
	for i, m := range []api.Move{{State: "switched"}, {State: "done"}, {State: "listening", Failure: "a firewall"}, {State: "switched"}} {
		s.Nodes[i].Published.Move = m
	}
	want(t, s.FinishPreflight(), "[node3]|it is listening; a firewall", "[node4]|not ready", "[node5]|it is starting")
	status, findings := s.moveStatus()
	want(t, findings, "failure|[node3]|a firewall")
	if got := fmt.Sprint(status.States); got != "map[done:1 listening:1 starting:1 switched:2]" {
		t.Errorf("the states are %s", got)
	}
}

func TestDuringAMoveNoRemedyNamesWeaveNetsDaemonSet(t *testing.T) {
	o := healthy(t, 1)
	o.DaemonSet.Name = api.MoveName
	fitted := NewState(o).fitRemedies([]Finding{{Remedy: editAgents}, {Remedy: "kubectl set env " + theAgents + " A=1"}})
	want(t, NewState(o).fitRemedies(fitted), "edit -n kube-system daemonset/weave-net-migration", "daemonset/weave-net-migration A=1")
}

func TestAPodIsOldIfItWasAdoptedOrHasAnEarlierRange(t *testing.T) {
	o := healthy(t, 2)
	if NewState(o).OldPodTest() != nil {
		t.Error("a plain cluster may have old pods")
	}
	o.Blocks[1].Name, o.Blocks[1].Spec.CIDR, o.Blocks[1].Spec.Range = "10-5-0-0-26", "10.5.0.0/26", "10.5.0.0/16"
	o.Nodes[1].Annotations[api.AddressesAnnotation] = `{"version": 1, "old": ["10.32.1.9"],
		"fixed": [{"address": "10.47.0.5"}, {"address": "10.5.255.5"}]}`
	o.Nodes[1].Annotations[api.RangesAnnotation] = `{"version": 1, "changes": [
		{"range": "10.32.0.0/12", "previous": "10.5.0.0/16"}, {"range": "10.32.0.0/12", "previous": "10.244.0.0/16"}]}`
	s := NewState(o)
	for text, want := range map[string]string{
		"10.32.1.8": "false node1", "10.32.1.9": "true node2", "10.5.0.2": "true node2", "10.47.0.5": "false node2",
		"10.5.255.5": "true node2",
	} {
		if got := fmt.Sprint(s.OldPodTest()(Holder{Addrs: addrs(text)}), " ", s.HomeOf(netip.MustParseAddr(text)).Name); got != want {
			t.Errorf("%s: whether it is old, and its node, are %s", text, got)
		}
	}
	if got := s.PodRanges(); len(got) != 3 || got[2].String() != "10.244.0.0/16" {
		t.Errorf("the pods' ranges are %v", got)
	}
}
