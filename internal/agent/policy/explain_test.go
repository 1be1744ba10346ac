package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api"
)

// A shop is three nodes, with web on n1, and db1 and db2 on n1 and n2 behind the Service db. Only web may reach those.
// Node N has the address 192.0.2.N, and the block 10.32.N.0/24 with its gateway at 1.
type shop struct {
	World
	Facts
	pods      []*cluster.Pod
	db        *cluster.Service
	services  []*cluster.Service
	searchErr error
}

func is(key, value string) cluster.Selector {
	return cluster.Selector{{Key: key, Values: []string{value}}}
}

func label(key, value string) cluster.Labels { return cluster.LabelsOf(map[string]string{key: value}) }

func block(cidr string) cluster.Peer { return cluster.Peer{CIDR: netip.MustParsePrefix(cidr)} }

func tcp(name string, number uint16) cluster.NamedPort {
	return cluster.NamedPort{Name: name, Protocol: cluster.TCP, Number: number}
}

func ready(addr, node string) cluster.Endpoint {
	return cluster.Endpoint{Addr: netip.MustParseAddr(addr), Node: node, Ready: true}
}

func newShop() *shop {
	s := &shop{Facts: Facts{Node: "n1"}}
	s.Ranges = []netip.Prefix{netip.MustParsePrefix("10.32.0.0/12"), netip.MustParsePrefix("fd00:32::/64")}
	s.Nodes, s.Namespaces = map[string]*cluster.Node{}, map[string]*cluster.Namespace{"shop": {Labels: label("team", "shop")}}
	for _, i := range []string{"1", "2", "3"} {
		s.Nodes["n"+i] = &cluster.Node{
			Name: "n" + i, Addrs: addrs("192.0.2." + i), External: addrs("198.18.0." + i),
			Published: cluster.Published{Gateways: addrs("10.32." + i + ".1")},
		}
		cidr := netip.MustParsePrefix("10.32." + i + ".0/24")
		s.AllBlocks = append(s.AllBlocks, &cluster.Block{Node: "n" + i, Range: s.Ranges[0], CIDR: cidr})
	}
	s.addPod("web", "web", "n1", "10.32.1.2", "fd00:32::12")
	s.addPod("other", "other", "n3", "10.32.3.2")
	s.addPod("db1", "db", "n1", "10.32.1.3", "fd00:32::13").Ports = []cluster.NamedPort{tcp("pg", 5432)}
	s.addPod("db2", "db", "n2", "10.32.2.3")
	s.isolate(cluster.Ingress, "db", cluster.Peer{Pods: is("app", "web")})
	sql := []cluster.NamedPort{tcp("sql", 5432)}
	s.db = &cluster.Service{
		Namespace: "shop", Name: "db", Selector: is("app", "db"), ClusterIPs: addrs("10.96.0.5", "fd00:96::5"),
		ExternalIPs: addrs("198.51.100.1"), BalancerIPs: addrs("198.51.100.2"), ProxyIPs: addrs("198.51.100.3"),
		Ports: []cluster.ServicePort{
			{NamedPort: tcp("sql", 80), NodePort: 30080}, {NamedPort: cluster.NamedPort{Name: "dns", Protocol: cluster.UDP, Number: 53}},
		},
		Slices: []cluster.EndpointSlice{
			{Ports: sql, Endpoints: []cluster.Endpoint{ready("10.32.1.3", "n1")}},
			{Ports: sql, Endpoints: []cluster.Endpoint{ready("10.32.2.3", "n2")}},
			{Ports: sql, Endpoints: []cluster.Endpoint{ready("fd00:32::13", "n1")}},
		},
	}
	s.services = []*cluster.Service{s.db}
	return s
}

func (s *shop) addPod(name, app, node string, at ...string) *cluster.Pod {
	pod := &cluster.Pod{Namespace: "shop", Name: name, Node: node, Labels: label("app", app), Addrs: addrs(at...)}
	s.pods = append(s.pods, pod)
	return pod
}

// isolate replaces the app's policy for one direction by one that allows the peers, on port 5432.
func (s *shop) isolate(d cluster.Direction, app string, peers ...cluster.Peer) {
	p := &cluster.Policy{Namespace: "shop", Name: app + "-" + d.String(), Pods: is("app", app)}
	p.Isolates[d] = true
	if len(peers) > 0 {
		p.Rules[d] = []cluster.Rule{{Peers: peers, Ports: []cluster.Port{{Protocol: cluster.TCP, First: 5432, Last: 5432}}}}
	}
	s.Policies = append(slices.DeleteFunc(s.Policies, func(old *cluster.Policy) bool { return old.Name == p.Name }), p)
}

func (s *shop) endpoint(slice int) *cluster.Endpoint { return &s.db.Slices[slice].Endpoints[0] }

// search stands in for the API. db2 has the host port 8080, and 8081 on another address of its node.
func (s *shop) search(q *cluster.Search) (found cluster.Found) {
	if q == nil {
		return found
	} else if s.searchErr != nil {
		return cluster.Found{Err: s.searchErr, ServiceRanges: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/12")}}
	}
	for _, service := range s.services {
		if service.String() == q.Namespace+"/"+q.Name || (q.Name == "" && q.Matches(service)) {
			found.Services = append(found.Services, new(*service))
			if !q.Endpoints {
				found.Services[len(found.Services)-1].Slices = nil
			}
		}
	}
	if q.Node == "n2" {
		found.HostPorts = []cluster.HostPort{
			{Pod: "shop/db2", Protocol: cluster.TCP, Number: 8080, Target: 5432},
			{Pod: "shop/db2", Protocol: cluster.TCP, Number: 8081, Target: 5432, Addr: netip.MustParseAddr("127.0.0.1")},
		}
	}
	found.ServiceRanges = []netip.Prefix{netip.MustParsePrefix("10.96.0.0/12")}
	return found
}

func (s *shop) ask(from, to, port string) (api.Explanation, error) {
	q, err := ParseQuestion(from, to, port)
	if err != nil {
		return api.Explanation{}, err
	}
	s.SetPods(s.Node, s.pods, nil)
	fromSearch, toSearch := s.Searches(q)
	s.From, s.To = s.search(fromSearch), s.search(toSearch)
	return s.Explain(q, s.Facts)
}

// A trial is a question to a shop that has been changed. The answer starts with the outcome, and has each of the words,
// except those after a "!". It has a warning only if the words do.
type trial struct {
	change   func(*shop)
	question string
	outcome  string
	words    []string
}

func says(words ...string) []string { return words }

func try(t *testing.T, trials map[string]trial) {
	for name, c := range trials {
		t.Run(name, func(t *testing.T) {
			s, operands := newShop(), strings.Fields(c.question)
			if c.change != nil {
				c.change(s)
			}
			e, err := s.ask(operands[0], operands[1], operands[2])
			got := strings.Join(e.Lines(), "\n")
			if _, failed := errors.AsType[SearchError](err); failed {
				got = "failed: " + err.Error()
			} else if err != nil {
				got = "refused: " + err.Error()
			}
			wantWarning := strings.Contains(fmt.Sprint(c.words), "warning")
			if !strings.HasPrefix(got, c.outcome+": ") || strings.Contains(got, "warning") != wantWarning {
				t.Fatalf("want %s and %q, got\n%s", c.outcome, c.words, got)
			}
			for _, word := range c.words {
				if word, unwanted := strings.CutPrefix(word, "!"); strings.Contains(got, word) == unwanted {
					t.Errorf("whether it has %q is %t:\n%s", word, unwanted, got)
				}
			}
		})
	}
}

func TestEverySpellingGivesTheSameAnswer(t *testing.T) {
	want, err := newShop().ask("shop/web", "svc/shop/db", "80")
	if err != nil || !want.Allowed || want.Service != "shop/db" || want.EndpointCount != 2 {
		t.Fatalf("got %+v, %v", want, err)
	}
	for _, q := range [][3]string{
		{"shop/web", "shop/db", "80/TCP"}, {"shop/web", "service/shop/db", "sql"}, {"10.32.1.2", "10.96.0.5", "sql/tcp"},
		{"shop/web", "db.shop.svc", "80"}, {"shop/web", "db.shop.svc.", "80"}, {"shop/web", "db.shop.svc.cluster.local", "80"},
		{" Shop/WEB\n", "\tDB.Shop.SVC.Cluster.Local. ", " SQL / Tcp "}, {"shop / web", " SVC/Shop/DB", " 80 "},
		{" 10.32.1.2 ", " ::FFFF:10.96.0.5 ", "80"},
	} {
		if got, err := newShop().ask(q[0], q[1], q[2]); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, %v", q, got, err)
		}
	}
}

func TestAQuestionThatHasNoAnswerSaysWhy(t *testing.T) {
	alias := func(s *shop) { *s.db = cluster.Service{Namespace: "shop", Name: "db", ExternalName: "db.example.com"} }
	try(t, map[string]trial{
		"no such name":          {nil, "shop/web shop/none 80", "refused", says(`"shop/none" is neither`)},
		"no such Service":       {nil, "shop/web svc/shop/web 80", "refused", says(`no Service "shop/web"`)},
		"no name at all":        {nil, "shop/web db 80", "refused", says(`"db" is neither`)},
		"a port that it lacks":  {nil, "shop/web shop/db 5432", "refused", says("no port 5432/TCP; it has 80/TCP (sql), 53/UDP (dns)")},
		"by address":            {nil, "shop/web 10.96.0.5 53", "refused", says("no port 53/TCP")},
		"on its load balancer":  {nil, "shop/web 198.51.100.2 81", "refused", says("no port 81/TCP")},
		"another protocol":      {nil, "shop/web shop/db sql/udp", "refused", says(`no port "sql" for UDP`)},
		"port 0":                {nil, "shop/web shop/db 0", "refused", says("from 1 to 65535")},
		"port 65536":            {nil, "shop/web shop/db 65536", "refused", says("from 1 to 65535")},
		"no port":               {nil, "shop/web shop/db /tcp", "refused", says("from 1 to 65535")},
		"ICMP":                  {nil, "shop/web shop/db 80/icmp", "refused", says("TCP, UDP or SCTP")},
		"a name the pod lacks":  {nil, "shop/web shop/db2 pg", "refused", says("name of a TCP port of shop/db2")},
		"another family":        {nil, "shop/other fd00:96::5 80", "refused", says("no address family in common")},
		"an ExternalName":       {alias, "shop/web shop/db 80", "refused", says("alias in DNS for db.example.com")},
		"from a Service":        {nil, "svc/shop/db shop/web 80", "refused", says("is a Service")},
		"from its plain name":   {nil, "shop/db shop/web 80", "refused", says("is a Service")},
		"from its ClusterIP":    {nil, "10.96.0.5 shop/web 80", "refused", says("is a Service")},
		"from a pod that waits": {func(s *shop) { s.addPod("new", "", "n1") }, "shop/new shop/db 80", "refused", says("no address yet")},
		"to a pod that waits":   {func(s *shop) { s.addPod("new", "", "n1") }, "shop/web shop/new 80", "refused", says("no address yet")},
	})
}

func TestAFailedSearchOrAStaleViewIsNeverSilent(t *testing.T) {
	down := func(s *shop) { s.searchErr = errors.New("it is forbidden") }
	stale := func(s *shop) { s.Stale = errors.New("no API for 5m") }
	try(t, map[string]trial{
		"a Service's name": {down, "shop/web svc/shop/db 80", "failed", says("it is forbidden")},
		"a plain name":     {down, "shop/web shop/db 80", "refused", says("may be a Service: it is forbidden")},
		"an address": {
			down, "shop/web 203.0.113.9 80", "allowed", says("warning: 203.0.113.9 is judged as a plain address", "forbidden"),
		},
		"with a named port": {down, "shop/web 10.96.0.5 sql", "failed", says("it is forbidden")},
		"a ClusterIP":       {down, "shop/web 10.96.0.5 80", "failed", says("it is forbidden")},
		"a NodePort":        {down, "shop/web 192.0.2.2 30080", "failed", says("it is forbidden")},
		"a node":            {down, "shop/web 192.0.2.2 8080", "allowed", says("warning: the port may be a NodePort", "forbidden")},
		"a client":          {down, "10.96.0.5 shop/web 80", "allowed", says("warning: 10.96.0.5 is judged as a plain address")},
		"two pods":          {down, "shop/web shop/db1 pg", "allowed", says("port 5432/TCP", "!forbidden")},
		"the slices": {
			func(s *shop) { s.db.SlicesErr = errors.New("it is forbidden") }, "shop/web 10.96.0.5 80", "failed",
			says("endpoints", "forbidden"),
		},
		"a stale verdict": {stale, "shop/web shop/db1 5432", "allowed", says("warning: this node's view", "out of date: no API for 5m")},
		"a stale refusal": {stale, "shop/web shop/new 5432", "refused", says("out of date: no API for 5m")},
	})
}

func TestOnlyWhatTheCacheLacksIsSearchedFor(t *testing.T) {
	addr := netip.MustParseAddr
	for question, want := range map[[2]string][2]*cluster.Search{
		{"shop/web", "10.32.1.3"}:   {},
		{"192.0.2.1", "shop/db1"}:   {nil, {Namespace: "shop", Name: "db1", Optional: true}},
		{"shop/web", "svc/shop/.."}: {},
		{"shop/web", "svc//db"}:     {},
		{"shop/db", "svc/shop/web"}: {{Namespace: "shop", Name: "db"}, {Namespace: "shop", Name: "web", Port: 80, Endpoints: true}},
		{"203.0.113.9", "192.0.2.2"}: {
			{Addr: addr("203.0.113.9")}, {Addr: addr("192.0.2.2"), Port: 80, Node: "n2", Endpoints: true},
		},
	} {
		s := newShop()
		s.SetPods(s.Node, s.pods, nil)
		q, err := ParseQuestion(question[0], question[1], "80")
		if from, to := s.Searches(q); err != nil || !reflect.DeepEqual([2]*cluster.Search{from, to}, want) {
			t.Errorf("%v: got %+v, %+v, %v", question, from, to, err)
		}
	}
}

func TestAPodThatIsHeldBackPassesNothing(t *testing.T) {
	hold := func(addr string) func(*shop) {
		return func(s *shop) {
			s.SetPods("n1", s.pods, nil)
			s.HeldHere = s.admit([]Veth{{Name: "veth", Leased: true, Pod: "shop/gone", Addrs: addrs("fd00:32::99", addr)}})
		}
	}
	admitted := func(s *shop) {
		hold("10.32.1.2")(s)
		s.AdmittedHere = map[netip.Addr]string{netip.MustParseAddr("10.32.1.2"): "another"}
	}
	const why = "is held back, and passes nothing: its Pod, shop/gone, is not in the API"
	try(t, map[string]trial{
		"a client": {
			hold("10.32.1.2"), "shop/web shop/other 80", "denied", says("egress   denied: shop/web (10.32.1.2) " + why),
		},
		"from its own node":   {hold("10.32.1.2"), "192.0.2.1 shop/web 80", "denied", says("ingress  denied", why)},
		"one that has no Pod": {hold("10.32.1.9"), "shop/web 10.32.1.9 80", "denied", says(why)},
		"an endpoint":         {hold("10.32.1.3"), "shop/web shop/db 80", "partly allowed", says(why)},
		"another node's pod":  {hold("10.32.3.2"), "shop/web shop/other 80", "allowed", nil},
		"admitted by another": {admitted, "shop/web shop/other 80", "allowed", nil},
		"listed twice": {
			func(s *shop) { s.addPod("twin", "", "n3", "10.32.3.2") }, "shop/web shop/other 80", "denied", says("two Pods"),
		},
		"an address of no pod":  {nil, "shop/web 10.32.3.9 80", "allowed", says("warning: no running pod has 10.32.3.9")},
		"an address outside it": {nil, "shop/web 203.0.113.9 80", "allowed", says("203.0.113.9 is not on the pod network")},
	})
}

func TestNotesNameTheSelectorsThatMatchNothing(t *testing.T) {
	from := func(peers ...cluster.Peer) func(*shop) {
		return func(s *shop) { s.isolate(cluster.Ingress, "db", peers...) }
	}
	typo, web := cluster.Peer{Pods: is("app", "wbe")}, cluster.Peer{Pods: is("app", "web")}
	onHost := func(s *shop) { from(typo)(s); s.addPod("host", "wbe", "n3", "192.0.2.3").HostNetwork = true }
	idle := func(d cluster.Direction) func(*shop) { return func(s *shop) { s.isolate(d, "bd") } }
	many := func(s *shop) {
		var peers []cluster.Peer
		for i := range 25 {
			peers = append(peers, cluster.Peer{Pods: is("app", fmt.Sprint(i))})
		}
		from(peers...)(s)
	}
	const noPod = "note: in the ingress of shop/db-ingress, the podSelector {app=wbe} matches no pod in "
	try(t, map[string]trial{
		"no pod":            {from(typo), "shop/web shop/db1 5432", "denied", says(noPod + "shop")},
		"through a Service": {from(typo), "shop/web shop/db 80", "denied", says(noPod + "shop")},
		"only a host's pod": {onHost, "shop/web shop/db1 5432", "denied", says(noPod + "shop")},
		"no namespace": {
			from(cluster.Peer{OtherNamespaces: true, Namespaces: is("team", "x")}), "shop/web shop/db1 5432", "denied",
			says("the namespaceSelector {team=x} matches no namespace"),
		},
		"no pod in those": {
			from(cluster.Peer{OtherNamespaces: true, Namespaces: is("team", "shop"), Pods: typo.Pods}), "shop/web shop/db1 5432", "denied",
			says(noPod + "the namespaces that {team=shop} matches"),
		},
		"for egress": {
			func(s *shop) { s.isolate(cluster.Egress, "web", typo) }, "shop/web shop/other 80", "denied",
			says("in the egress of shop/web-egress"),
		},
		"not if it is allowed": {from(typo, web), "shop/web shop/db1 5432", "allowed", says("!note")},
		"not if they match":    {from(web, block("203.0.113.0/24")), "shop/other shop/db1 5432", "denied", says("!note")},
		"a policy for no pod": {
			idle(cluster.Ingress), "shop/web shop/other 80", "allowed", says("shop/bd-ingress isolates nothing", "!db-"),
		},
		"not for isolated pods":  {idle(cluster.Ingress), "shop/web shop/db1 5432", "allowed", says("!note")},
		"nor for the other side": {idle(cluster.Egress), "192.0.2.1 shop/other 80", "allowed", says("!note")},
		"too many":               {many, "shop/web shop/db 80", "denied", says("{app=9}", "!{app=10}", "and 15 more")},
		"a namesake": {
			func(s *shop) { s.db.Name = "other" }, "shop/web shop/other 80", "allowed",
			says("-> shop/other (10.32.3.2)", "as svc/shop/other"),
		},
	})
}

func TestSelectorsAreWrittenAsKubectlTakesThem(t *testing.T) {
	for want, s := range map[string]cluster.Selector{
		"{}": nil, "{a,!b}": {{Key: "a"}, {Key: "b", Not: true}}, "{a!=1}": {{Key: "a", Values: []string{"1"}, Not: true}},
		"{a in (1,2),b notin (3,4)}":         {{Key: "a", Values: []string{"1", "2"}}, {Key: "b", Values: []string{"3", "4"}, Not: true}},
		"that the agent does not understand": cluster.Nothing,
	} {
		if got := describe(s); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestNoListIsNullInJSON(t *testing.T) {
	for _, to := range []string{"shop/db1", "shop/db", "10.96.0.6"} {
		e, err := newShop().ask("shop/web", to, "80")
		if text, _ := json.Marshal(e); err != nil || strings.Contains(string(text), "null") {
			t.Errorf("%s: got %s, %v", to, text, err)
		}
	}
}
