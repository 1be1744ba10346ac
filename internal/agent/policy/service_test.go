package policy

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api"
)

func all(changes ...func(*shop)) func(*shop) {
	return func(s *shop) {
		for _, change := range changes {
			change(s)
		}
	}
}

func admit(cidr string) func(*shop) {
	return func(s *shop) { s.isolate(cluster.Ingress, "db", block(cidr)) }
}

func externalLocal(s *shop) { s.db.ExternalLocal = true }

func onlyDB2(s *shop) { s.db.Slices = s.db.Slices[1:2] }

func TestAServiceIsJudgedAtEachEndpoint(t *testing.T) {
	egress := func(peer cluster.Peer) func(*shop) { return func(s *shop) { s.isolate(cluster.Egress, "web", peer) } }
	otherPort := func(s *shop) { s.db.Slices[1].Ports = []cluster.NamedPort{tcp("sql", 6543)} }
	manual := func(s *shop) { onlyDB2(s); s.db.Selector, *s.endpoint(0) = nil, ready("203.0.113.9", "") }
	onNode := func(s *shop) { onlyDB2(s); *s.endpoint(0) = ready("192.0.2.1", ""); s.isolate(cluster.Egress, "web") }
	try(t, map[string]trial{
		"allowed": {
			nil, "shop/web 10.96.0.5 80", "allowed",
			says("-> Service shop/db (10.96.0.5), port 80/TCP", "endpoint shop/db2 (10.32.2.3), port 5432", "allowed to 2 of 2 endpoints"),
		},
		"denied":              {nil, "shop/other 10.96.0.5 80", "denied", says("no rule matches in shop/db-ingress", "0 of 2")},
		"IPv6":                {nil, "shop/web fd00:96::5 80", "allowed", says("endpoint shop/db1 (fd00:32::13)", "!10.32")},
		"IPv6 by name":        {nil, "fd00:32::12 shop/db 80", "allowed", says("(fd00:96::5)")},
		"egress to its pods":  {egress(cluster.Peer{Pods: is("app", "db")}), "shop/web 10.96.0.5 80", "allowed", nil},
		"egress to its range": {egress(block("10.96.0.0/12")), "shop/web 10.96.0.5 80", "denied", says("egress   denied")},
		"a port in each slice": {
			otherPort, "shop/web shop/db 80", "partly allowed", says("denied: endpoint shop/db2 (10.32.2.3), port 6543"),
		},
		"a pod to itself": {onlyDB2, "shop/db2 shop/db 80", "allowed", says("reaches itself")},
		"from a node":     {nil, "192.0.2.1 shop/db 80", "partly allowed", says("its own node", "arrives from node n1 (10.32.1.1)")},
		"from outside":    {nil, "203.0.113.9 shop/db 80", "denied", says("warning: 203.0.113.9 is outside the cluster")},
		"a manual endpoint": {
			all(manual, egress(block("203.0.113.0/24"))), "shop/web shop/db 80", "allowed", says("endpoint 203.0.113.9,"),
		},
		"which is denied":      {all(manual, egress(block("10.0.0.0/8"))), "shop/web shop/db 80", "denied", nil},
		"the client's node":    {onNode, "shop/web shop/db 80", "allowed", says("its own node")},
		"no Service's address": {nil, "shop/web 10.96.0.6 80", "denied", says("in the Service range, but no Service has it")},
		"policy is off":        {func(s *shop) { s.PolicyOff = true }, "shop/other shop/db 80", "allowed", says("EXPECT_NPC=0")},
		"another proxy":        {func(s *shop) { s.db.OtherProxy = "mesh" }, "shop/web shop/db 80", "allowed", says(`warning: "mesh"`)},
		"hints": {
			all(otherPort, func(s *shop) { s.endpoint(0).Hinted = true }), "shop/web shop/db 80", "partly allowed",
			says("warning", "hints"),
		},
	})
}

func TestOnlyTheEndpointsThatKubeProxyUsesCount(t *testing.T) {
	notReady := func(i int) func(*shop) { return func(s *shop) { s.endpoint(i).Ready = false } }
	draining := func(i int) func(*shop) {
		return func(s *shop) { s.endpoint(i).Ready, s.endpoint(i).Draining = false, true }
	}
	local, none := func(s *shop) { s.db.InternalLocal = true }, func(s *shop) { s.db.Slices = nil }
	selector := func(selector cluster.Selector) func(*shop) {
		return func(s *shop) { s.db.Slices, s.db.Selector = nil, selector }
	}
	twice := func(s *shop) { s.db.Slices = append(s.db.Slices, s.db.Slices...) }
	const question = "shop/web shop/db 80"
	try(t, map[string]trial{
		"not one that is not ready": {notReady(0), question, "allowed", says("!db1", "db2")},
		"nor one that drains":       {draining(0), question, "allowed", says("!db1", "db2")},
		"unless none is ready":      {all(draining(0), notReady(1)), question, "allowed", says("db1", "!db2")},
		"each once":                 {twice, question, "allowed", says("2 of 2")},
		"only local ones":           {local, question, "allowed", says("db1", "!db2")},
		"though they drain":         {all(local, draining(0)), question, "allowed", says("db1", "!db2")},
		"no local one": {
			local, "shop/other shop/db 80", "denied", says("internalTrafficPolicy: Local, and no ready endpoint on n3"),
		},
		"Local is not for NodePort": {local, "shop/web 192.0.2.1 30080", "partly allowed", says("db1", "db2")},
		"nor the other way":         {externalLocal, question, "allowed", says("2 of 2")},
		"none is ready":             {all(notReady(0), notReady(1)), question, "denied", says("none of the Service's endpoints is ready")},
		"none has the port":         {nil, "shop/web shop/db dns", "denied", says("port 53/UDP", "no endpoint for this port")},
		"none yet":                  {none, question, "denied", says("though its selector {app=db} matches a pod")},
		"no pod matches":            {selector(is("app", "bd")), question, "denied", says("its selector {app=bd} matches no pod in shop")},
		"no selector":               {selector(nil), question, "denied", says("it has no selector")},
		"with policy off too":       {all(none, func(s *shop) { s.PolicyOff = true }), question, "denied", says("no endpoints")},
	})
}

func TestAHeadlessServiceTranslatesNothing(t *testing.T) {
	headless := func(s *shop) { s.db.ClusterIPs = nil }
	portless := func(s *shop) { onlyDB2(s); s.db.Ports, s.db.Slices[0].Ports = nil, nil }
	draining := func(s *shop) { onlyDB2(s); s.endpoint(0).Ready, s.endpoint(0).Draining = false, true }
	try(t, map[string]trial{
		"a number is the pod's": {headless, "shop/web shop/db 80", "denied", says("shop/db1 (10.32.1.3), port 80", "headless")},
		"a name is the slice's": {headless, "shop/web shop/db sql", "allowed", says("-> Service shop/db, port", "port 5432", "2 of 2")},
		"with no ports":         {all(headless, portless), "shop/web shop/db 5432", "allowed", says("shop/db2")},
		"and so no names":       {all(headless, portless), "shop/web shop/db sql", "refused", says("it has none")},
		"no traffic policy": {
			all(headless, func(s *shop) { s.db.InternalLocal = true }), "shop/web shop/db sql", "allowed", says("2 of 2"),
		},
		"no fallback":    {all(headless, draining), "shop/web shop/db sql", "denied", says("is ready")},
		"no masquerade":  {all(headless, admit("203.0.113.0/24")), "203.0.113.9 shop/db sql", "allowed", says("2 of 2")},
		"from a node":    {all(headless, admit("10.32.3.1/32")), "192.0.2.3 shop/db sql", "allowed", nil},
		"another family": {all(headless, onlyDB2), "fd00:32::12 shop/db sql", "refused", says("no address family in common")},
		"no endpoints": {
			all(headless, func(s *shop) { s.db.Slices = nil }), "shop/web shop/db sql", "denied", says("no endpoints"),
		},
	})
}

func TestANodesPortIsJudgedByWhatEachNodeSees(t *testing.T) {
	egress := func(peer cluster.Peer) func(*shop) { return func(s *shop) { s.isolate(cluster.Egress, "web", peer) } }
	toDB, open := egress(cluster.Peer{Pods: is("app", "db")}), admit("0.0.0.0/0")
	outside := admit("203.0.113.0/24")
	try(t, map[string]trial{
		"the entry sees the client": {
			all(onlyDB2, outside), "203.0.113.9 192.0.2.2 30080", "allowed", says("Service shop/db (192.0.2.2)"),
		},
		"another node sees the entry": {all(onlyDB2, outside), "203.0.113.9 192.0.2.3 30080", "denied", says("from node n3 (10.32.3.1)")},
		"which an ipBlock admits":     {all(onlyDB2, admit("192.0.2.3/32")), "203.0.113.9 192.0.2.3 30080", "allowed", nil},
		"a pod, by its own node":      {nil, "shop/web 192.0.2.1 30080", "partly allowed", says("allowed: endpoint shop/db1")},
		"a pod, by another node":      {onlyDB2, "shop/web 192.0.2.2 30080", "denied", says("it arrives from node n1 (192.0.2.1)")},
		"and back to its own":         {nil, "shop/web 192.0.2.3 30080", "denied", says("0 of 2", "!its own node")},
		"egress by its own node":      {all(open, toDB), "shop/web 192.0.2.1 30080", "allowed", nil},
		"egress by another": {
			all(open, toDB), "shop/web 192.0.2.2 30080", "denied", says("to node n2 (192.0.2.2), port 30080, since"),
		},
		"Local keeps the client": {all(externalLocal, outside), "203.0.113.9 192.0.2.2 30080", "allowed", says("!db1")},
		"Local with none there": {
			externalLocal, "203.0.113.9 192.0.2.3 30080", "denied", says("externalTrafficPolicy: Local", "on n3"),
		},
		"Local exempts the node": {all(externalLocal, open), "192.0.2.3 192.0.2.3 30080", "allowed", says("2 of 2")},
		"but no other node":      {all(externalLocal, open), "192.0.2.1 192.0.2.3 30080", "denied", says("on n3")},
		"Local may exempt a pod": {
			all(externalLocal, onlyDB2), "shop/web 192.0.2.1 30080", "partly allowed",
			says("warning", "it is allowed if kube-proxy has a clusterCIDR", "it is denied if kube-proxy has none"),
		},
		"which may not matter":      {externalLocal, "shop/web 192.0.2.1 30080", "allowed", nil},
		"another protocol":          {nil, "shop/other 192.0.2.2 30080/UDP", "allowed", says("-> node n2", "!endpoint")},
		"an address that may be it": {nil, "shop/other 203.0.113.9 30080", "allowed", says("warning: if 203.0.113.9 leads to a node")},
		"on a gateway":              {onlyDB2, "shop/web 10.32.2.1 30080", "allowed", says("warning: 10.32.2.1 is a gateway")},

		"one at an ExternalIP": {outside, "203.0.113.9 198.18.0.2 8080", "allowed", says("endpoint shop/db2")},
		"a host port":          {outside, "203.0.113.9 192.0.2.2 8080", "allowed", says("endpoint shop/db2 (10.32.2.3), port 5432")},
		"that is denied":       {nil, "203.0.113.9 192.0.2.2 8080", "denied", nil},
		"from a pod there": {
			func(s *shop) { s.addPod("near", "web", "n2", "10.32.2.2") }, "shop/near 192.0.2.2 8080", "allowed", nil,
		},
		"from a pod elsewhere":      {nil, "shop/web 192.0.2.2 8080", "denied", says("it arrives from node n1 (192.0.2.1)")},
		"whose node is admitted":    {admit("192.0.2.1/32"), "shop/web 192.0.2.2 8080", "allowed", nil},
		"but not by its gateway":    {admit("10.32.0.0/12"), "shop/web 192.0.2.2 8080", "denied", nil},
		"from its own node":         {nil, "192.0.2.2 192.0.2.2 8080", "allowed", says("its own node")},
		"bound to another address":  {nil, "shop/other 192.0.2.2 8081", "allowed", says("!endpoint")},
		"on a node that lacks it":   {nil, "shop/other 192.0.2.1 8080", "allowed", says("!endpoint")},
		"a host port's other proto": {nil, "shop/other 192.0.2.2 8080/UDP", "allowed", says("!endpoint")},
	})
}

func TestAnExternalAddressMayComeInByAnyNode(t *testing.T) {
	outside := admit("203.0.113.0/24")
	ranges := func(cidr string) func(*shop) {
		return all(admit("0.0.0.0/0"), func(s *shop) { s.db.SourceRanges = []netip.Prefix{netip.MustParsePrefix(cidr)} })
	}
	onNode := func(s *shop) { s.db.BalancerIPs = addrs("192.0.2.2") }
	shared := func(s *shop) {
		first := cluster.Service{Name: "first", ClusterIPs: addrs("10.96.0.9"), BalancerIPs: s.db.BalancerIPs}
		s.services = []*cluster.Service{&first, s.db}
	}
	lastNodeLeftOut := func(s *shop) {
		for _, i := range []string{"4", "5"} {
			s.Nodes["n"+i] = &cluster.Node{Name: "n" + i, Published: cluster.Published{Gateways: addrs("10.32." + i + ".1")}}
		}
		s.isolate(cluster.Ingress, "db", cluster.Peer{CIDR: block("0.0.0.0/0").CIDR, Except: []netip.Prefix{block("10.32.5.1/32").CIDR}})
	}
	try(t, map[string]trial{
		"only the endpoint's own":  {outside, "203.0.113.9 198.51.100.2 80", "partly allowed", says("is reached by n1, but not by n2")},
		"only the others":          {admit("192.0.2.0/24"), "203.0.113.9 198.51.100.1 80", "partly allowed", says("by n2, but not by n1")},
		"all but one of many":      {lastNodeLeftOut, "203.0.113.9 198.51.100.2 80", "partly allowed", says("not by n5")},
		"all":                      {admit("0.0.0.0/0"), "203.0.113.9 198.51.100.2 80", "allowed", nil},
		"none":                     {nil, "203.0.113.9 198.51.100.2 80", "denied", nil},
		"Local keeps the client":   {all(outside, externalLocal), "203.0.113.9 198.51.100.2 80", "allowed", says("2 of 2")},
		"a pod's node translates":  {nil, "shop/web 198.51.100.2 80", "partly allowed", says("it arrives from node n1 (10.32.1.1)")},
		"a node's own address":     {all(outside, onNode, onlyDB2), "203.0.113.9 192.0.2.2 80", "allowed", says("endpoint shop/db2")},
		"keeps its other ports":    {onNode, "203.0.113.9 192.0.2.2 22", "allowed", says("-> node n2")},
		"so does an externalIP":    {nil, "shop/web 198.51.100.1 22", "allowed", says("is an externalIP", "has no port 22/TCP")},
		"which may be a client":    {nil, "198.51.100.1 shop/web 22", "allowed", nil},
		"two Services share it":    {shared, "shop/other 198.51.100.2 80", "denied", says("Service shop/db")},
		"in the source ranges":     {ranges("203.0.113.0/24"), "203.0.113.9 198.51.100.2 80", "allowed", nil},
		"outside them":             {ranges("203.0.114.0/24"), "203.0.113.9 198.51.100.2 80", "denied", says("loadBalancerSourceRanges")},
		"which are the balancer's": {ranges("203.0.114.0/24"), "203.0.113.9 198.51.100.1 80", "allowed", nil},
		"and for one family":       {ranges("fd00::/8"), "203.0.113.9 198.51.100.2 80", "allowed", nil},
		"a proxy hides the client": {externalLocal, "shop/web 198.51.100.3 80", "denied", says("warning", "it arrives from 198.51.100.3")},
	})
}

func TestIPVSGetsRoundPolicyOnlyWhereItTranslates(t *testing.T) {
	bypassed := func(node string) func(*shop) {
		return all(onlyDB2, func(s *shop) { s.Nodes[node].Published.Condition.Reason = api.ReasonPolicyBypassed })
	}
	jailed := func(s *shop) { s.isolate(cluster.Egress, "web") }
	try(t, map[string]trial{
		"on the server's node": {bypassed("n2"), "203.0.113.9 192.0.2.2 30080", "allowed", says("IPVS takes round policy on n2")},
		"on the client's":      {all(bypassed("n1"), jailed), "shop/web shop/db 80", "allowed", says("IPVS takes round policy on n1")},
		"not after the tunnel": {bypassed("n2"), "shop/other shop/db 80", "denied", nil},
		"not for a host port":  {bypassed("n2"), "203.0.113.9 192.0.2.2 8080", "denied", nil},
		"asked about the pod":  {bypassed("n2"), "shop/other shop/db2 5432", "allowed", says("only through a Service")},
	})
}

func TestTheVerdictCoversTheEndpointsThatAreNotListed(t *testing.T) {
	const count = 3000
	for lastApp, restApp := range map[string]string{"db": "open", "open": "db"} {
		s := newShop()
		onlyDB2(s)
		s.db.Slices[0].Endpoints = nil
		for i := range count {
			addr, app := fmt.Sprintf("10.33.%d.%d", i/256, i%256), restApp
			if i == count-1 {
				app = lastApp
			}
			s.addPod(fmt.Sprint("p", i), app, "n2", addr)
			s.db.Slices[0].Endpoints = append(s.db.Slices[0].Endpoints, ready(addr, "n2"))
		}
		e, err := s.ask("shop/other", "shop/db", "80")
		if err != nil || len(e.Endpoints) != maxEndpoints {
			t.Fatalf("got %d endpoints, %v", len(e.Endpoints), err)
		}
		total := fmt.Sprintf("allowed to %d of %d endpoints; 10 are shown", map[string]int{"db": count - 1, "open": 1}[lastApp], count)
		if text := strings.Join(e.Lines(), "\n"); e.Allowed || !e.PartlyAllowed || e.Ingress.Allowed ||
			e.Endpoints[0].Allowed || !e.Endpoints[maxEndpoints-1].Allowed || !strings.Contains(text, total) {
			t.Errorf("with %s last, got\n%s", lastApp, text)
		}
	}
}
