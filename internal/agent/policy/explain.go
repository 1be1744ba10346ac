package policy

import (
	"fmt"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api"
)

// Facts are what an explanation depends on besides the World.
type Facts struct {
	From, To  cluster.Found // the results of [World.Searches]
	Stale     error         // why the World may be out of date
	PolicyOff bool

	// Node is the one that answers. The others are of the policy that is in force there.
	Node         string
	HeldHere     []Held
	AdmittedHere map[netip.Addr]string
	RefusedHere  []Refusal
}

// A SearchError means that a question is sound, but the API has not told what the answer needs.
type SearchError struct{ error }

// An explainer answers one question.
type explainer struct {
	*World
	Facts
	nodeAt map[netip.Addr]*cluster.Node
	held   map[netip.Addr]string

	notes, warnings []string
	noted           map[topic]bool
}

func newExplainer(w *World, facts Facts) *explainer {
	x := &explainer{
		World: w, Facts: facts, nodeAt: map[netip.Addr]*cluster.Node{},
		held: reasonsByAddr(facts.HeldHere), noted: map[topic]bool{},
	}
	for _, n := range w.Nodes {
		for _, addr := range slices.Concat(n.External, n.Addrs, n.Published.Gateways) {
			x.nodeAt[addr] = n
		}
	}
	return x
}

// Explain judges a connection as the nodes on its way would.
func (w *World) Explain(q Question, facts Facts) (api.Explanation, error) {
	x := newExplainer(w, facts)
	if x.Stale != nil {
		x.warn("this node's view of the cluster may be out of date: %v", x.Stale)
	}
	e, err := x.explain(q)
	if err != nil && x.Stale != nil { // the pod that it does not know may be a new one
		err = fmt.Errorf("%w; %s", err, x.warnings[0])
	}
	e.Endpoints, e.Notes, e.Warnings = append([]api.Endpoint{}, e.Endpoints...), bounded(x.notes), bounded(x.warnings)
	return e, err
}

func (x *explainer) explain(q Question) (api.Explanation, error) {
	from, err := x.client(q.from)
	if err != nil {
		return api.Explanation{}, err
	}
	to, known := x.lookUp(q.to)
	switch {
	case !known:
		return x.toServiceNamed(from, q.to, q.port)
	case q.to.addr.IsValid() && to.pod == nil:
		return x.toAddress(from, to, q.port)
	case len(x.To.Services) > 0:
		x.note("%s is taken as the pod, but a Service has that name too; ask about it as svc/%[1]s", to.name)
	}
	return x.direct(from, to, q.port)
}

// client refuses a Service. Its other addresses than the ClusterIPs may be a real host's too, and so count as that.
func (x *explainer) client(r reference) (end, error) {
	from, known := x.lookUp(r)
	isClient := func(s *cluster.Service) bool { return !known || slices.Contains(s.ClusterIPs, r.addr) }
	switch {
	case r.isService || slices.ContainsFunc(x.From.Services, isClient):
		return from, fmt.Errorf("%.300q is a Service, which opens no connections; for FROM, give one of its pods", r.text)
	case !known:
		return from, unknownName(r, "a running pod", x.From.Err)
	case len(from.addrs) == 0:
		return from, fmt.Errorf("the pod %s has no address yet", from)
	case x.From.Err != nil:
		x.warn("%s is judged as a plain address, but may be a Service's: %v", from, x.From.Err)
	}
	return from, nil
}

func unknownName(r reference, wanted string, searchErr error) error {
	if searchErr != nil {
		return fmt.Errorf("%.300q is neither an address nor the namespace/name of a running pod, and may be a Service: %w",
			r.text, searchErr)
	}
	return fmt.Errorf("%.300q is neither an address nor the namespace/name of %s; see weave explain --help for the forms", r.text, wanted)
}

// direct explains a connection that nothing translates.
func (x *explainer) direct(from, to end, asked askedPort) (api.Explanation, error) {
	from, to, err := inFamily(from, to)
	if err != nil {
		return api.Explanation{}, err
	}
	port, err := asked.ofPod(to)
	if err != nil {
		return api.Explanation{}, err
	}
	from = from.sendingTo(to)
	e := heading(from, to, port)
	// The user may mean a Service in front of the pod, so the answer says if that would get round policy.
	e.Egress, e.Ingress = x.judge(cluster.Egress, from, to, to, port, true), x.judge(cluster.Ingress, to, from, to, port, true)
	e.Allowed = e.Egress.Allowed && e.Ingress.Allowed
	x.remarkOn(cluster.Egress, from, e.Egress)
	x.remarkOn(cluster.Ingress, to, e.Ingress)
	return e, nil
}

func heading(from, to end, port cluster.NamedPort) api.Explanation {
	return api.Explanation{From: from.String(), To: to.String(), Port: int(port.Number), Protocol: protocolName(port.Protocol)}
}

// unreachable puts the reason in both verdicts too, which is where the tools of earlier releases look.
func unreachable(e api.Explanation, reason string) api.Explanation {
	e.Unreachable, e.Egress, e.Ingress = reason, refusal(reason), refusal(reason)
	return e
}
