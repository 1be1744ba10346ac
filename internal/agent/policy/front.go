package policy

import (
	"fmt"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api"
)

// A front is an address and port that stand for others.
type front struct {
	kind    frontKind
	at      end               // has no address if the Service is headless
	port    cluster.NamedPort // the client's number, with the name of the Service's port
	service *cluster.Service  // nil for a host port
}

type frontKind int

const (
	clusterIP frontKind = iota
	externalIP
	balancerIP
	proxyIP // a load balancer that makes a connection of its own to a NodePort
	nodePort
	hostPort
	headless
)

// isExternal reports whether externalTrafficPolicy applies.
func (f front) isExternal() bool {
	return slices.Contains([]frontKind{externalIP, balancerIP, proxyIP, nodePort}, f.kind)
}

// heading names the front for the user. Its own end stays as it is, since a node's address is judged as that node.
func (f front) heading(from end) api.Explanation {
	e := heading(from, f.at, f.port)
	if f.service != nil {
		e.Service, e.To = f.service.String(), end{addrs: f.at.addrs, name: "Service " + f.service.String()}.String()
	}
	return e
}

func (x *explainer) toServiceNamed(from end, r reference, asked askedPort) (api.Explanation, error) {
	switch {
	case len(x.To.Services) > 0:
	case !r.isService:
		return api.Explanation{}, unknownName(r, "a running pod or a Service", x.To.Err)
	case x.To.Err != nil:
		return api.Explanation{}, SearchError{fmt.Errorf("look up the Service %s/%s: %w", r.namespace, r.name, x.To.Err)}
	default:
		return api.Explanation{}, fmt.Errorf("there is no Service %.300q", r.namespace+"/"+r.name)
	}
	s := x.To.Services[0]
	if s.ExternalName != "" {
		return api.Explanation{}, fmt.Errorf(
			"the Service %s is only an alias in DNS for %s; ask about the address or Service behind that name", s, s.ExternalName)
	}
	if len(s.ClusterIPs) == 0 {
		return x.toHeadless(from, s, asked)
	}
	port, err := asked.ofService(s)
	if err != nil {
		return api.Explanation{}, err
	}
	from, at, err := inFamily(from, end{addrs: s.ClusterIPs, name: "Service " + s.String()})
	if err != nil {
		return api.Explanation{}, err
	}
	return x.toService(from, front{clusterIP, at, port.NamedPort, s})
}

// toHeadless takes a number as it is: DNS gives the client the endpoints' addresses, and nothing translates the port.
func (x *explainer) toHeadless(from end, s *cluster.Service, asked askedPort) (api.Explanation, error) {
	f := front{kind: headless, port: asked.NamedPort, service: s}
	if asked.Name != "" {
		port, err := asked.ofService(s)
		if err != nil {
			return api.Explanation{}, err
		}
		f.port = port.NamedPort
	} else {
		x.note("the Service is headless, so the client connects to an endpoint's own port %d, whatever the target port is", asked.Number)
	}
	endpoints := end{name: "Service " + s.String()}
	for _, slice := range s.Slices {
		if len(slice.Endpoints) > 0 {
			endpoints.addrs = append(endpoints.addrs, slice.Endpoints[0].Addr) // a slice has one family
		}
	}
	if len(endpoints.addrs) > 0 {
		var err error
		if from, _, err = inFamily(from, endpoints); err != nil {
			return api.Explanation{}, err
		}
	}
	return x.toService(from, f)
}

// toAddress explains a connection to an address that is no pod's. As on a node, Services come before host ports.
func (x *explainer) toAddress(from, to end, asked askedPort) (api.Explanation, error) {
	from, to, err := inFamily(from, to)
	if err != nil {
		return api.Explanation{}, err
	}
	f, err := x.serviceAt(to, asked)
	switch {
	case err != nil:
		return api.Explanation{}, err
	case f.service != nil:
		return x.toService(from, f)
	case x.To.Err != nil && (anyContains(x.To.ServiceRanges, to.addr()) || (to.node != nil && isUsualNodePort(asked.Number))):
		return api.Explanation{}, SearchError{fmt.Errorf("look for the Service at %s: %w", to, x.To.Err)}
	case x.To.Err != nil && to.node != nil:
		x.warn("the port may be a NodePort or a host port, which would be judged by the pods behind it: %v", x.To.Err)
	case x.To.Err != nil && asked.Name != "":
		return api.Explanation{}, SearchError{fmt.Errorf("look for a Service at %s, to resolve the port's name: %w", to, x.To.Err)}
	case x.To.Err != nil:
		x.warn("%s is judged as a plain address, but may be a Service's, which would be judged by its endpoints: %v", to, x.To.Err)
	case anyContains(x.To.ServiceRanges, to.addr()) && asked.Name == "":
		return unreachable(heading(from, to, asked.NamedPort), to.String()+" is in the Service range, but no Service has it"), nil
	}
	if behind, found := x.hostPortAt(to, asked); found {
		f = front{kind: hostPort, at: to, port: asked.NamedPort}
		return x.report(from, f, x.follow(from, f, []target{behind}), ""), nil
	}
	return x.direct(from, to, asked)
}

func isUsualNodePort(port uint16) bool { return 30000 <= port && port <= 32767 }

// serviceAt returns a front with no Service if the connection is to none. Several may share an address, on different ports.
func (x *explainer) serviceAt(to end, asked askedPort) (front, error) {
	var lacking error
	for _, s := range x.To.Services {
		kind, has := kindOf(s, to.addr())
		if !has {
			continue
		}
		switch port, err := asked.ofService(s); {
		case err == nil:
			return front{kind, to, port.NamedPort, s}, nil
		case to.node != nil: // its other ports are still the node's
		case kind == externalIP:
			x.note("%s is an externalIP, but %v", to, err) // a real host may have the address
		default:
			lacking = err
		}
	}
	for _, s := range x.To.Services {
		for _, port := range s.Ports {
			switch {
			case port.NodePort == 0 || port.NodePort != asked.Number || port.Protocol != asked.Protocol:
			case !cluster.OfFamily(s.ClusterIPs, to.addr().Is6()).IsValid():
			case to.node == nil: // such as a node's public address, which the cache lacks
				x.warn("if %s leads to a node, this is a NodePort of the Service %s; ask with that node's InternalIP", to, s)
			default:
				port.Number = port.NodePort
				return front{nodePort, to, port.NamedPort, s}, nil
			}
		}
	}
	return front{}, lacking
}

func kindOf(s *cluster.Service, addr netip.Addr) (kind frontKind, has bool) {
	if !cluster.OfFamily(s.ClusterIPs, addr.Is6()).IsValid() {
		return 0, false // kube-proxy has no rules for it in that family
	}
	byKind := [][]netip.Addr{clusterIP: s.ClusterIPs, externalIP: s.ExternalIPs, balancerIP: s.BalancerIPs, proxyIP: s.ProxyIPs}
	i := slices.IndexFunc(byKind, func(addrs []netip.Addr) bool { return slices.Contains(addrs, addr) })
	return frontKind(i), i >= 0
}

func (x *explainer) hostPortAt(to end, asked askedPort) (behind target, found bool) {
	for _, p := range x.To.HostPorts {
		onAddr := !p.Addr.IsValid() || p.Addr == to.addr() || (p.Addr.IsUnspecified() && p.Addr.Is6() == to.addr().Is6())
		if !onAddr || p.Number != asked.Number || p.Protocol != asked.Protocol {
			continue
		}
		pod, _ := x.lookUp(parseReference(p.Pod))
		if addr := cluster.OfFamily(pod.addrs, to.addr().Is6()); addr.IsValid() { // until it has one, nothing is mapped
			return target{cluster.Endpoint{Addr: addr, Node: pod.home}, p.Target}, true
		}
	}
	return target{}, false
}
