package cluster

import (
	"net/netip"
	"slices"
)

// A Search asks the API what a name or an address leads to. Services are not cached: only a question needs them.
type Search struct {
	Namespace, Name string // a Service's; if they are empty, the search is by Addr

	Addr netip.Addr
	Port uint16 // finds the Services that have this NodePort too
	Node string // the Node that has Addr, whose Pods' host ports are wanted

	Endpoints bool // read those of each Service that is found
	Optional  bool // the answer would only gain a note, which is not worth a wait
}

// Matches reports whether a search by address finds the Service.
func (q Search) Matches(s *Service) bool {
	return slices.Contains(slices.Concat(s.ClusterIPs, s.ExternalIPs, s.BalancerIPs, s.ProxyIPs), q.Addr) ||
		slices.ContainsFunc(s.Ports, func(p ServicePort) bool { return p.NodePort != 0 && p.NodePort == q.Port })
}

// Found is the result of a [Search].
type Found struct {
	Services      []*Service
	HostPorts     []HostPort
	ServiceRanges []netip.Prefix // empty if the API does not tell; after an Err, where they were or are likely to be
	Err           error          // why something may be missing
}

// A Service is a Kubernetes Service, with its EndpointSlices.
type Service struct {
	Namespace, Name string
	Selector        Selector // empty if its endpoints are written by hand
	ExternalName    string
	Ports           []ServicePort

	ClusterIPs   []netip.Addr // none if it is headless, or has an ExternalName
	ExternalIPs  []netip.Addr
	BalancerIPs  []netip.Addr   // those of its load balancer that kube-proxy translates
	ProxyIPs     []netip.Addr   // those with the ipMode Proxy, which only the load balancer answers
	SourceRanges []netip.Prefix // the clients of its load balancer

	InternalLocal, ExternalLocal bool   // its traffic policies
	OtherProxy                   string // what implements it in place of kube-proxy

	Slices    []EndpointSlice
	SlicesErr error // why they could not be read
}

func (s *Service) String() string { return s.Namespace + "/" + s.Name }

// A ServicePort is a port of a Service. Its name, which may be empty, pairs it with a port of each slice.
type ServicePort struct {
	NamedPort
	NodePort uint16
}

// An EndpointSlice is endpoints that have the same target ports.
type EndpointSlice struct {
	Ports     []NamedPort
	Endpoints []Endpoint
}

// An Endpoint is an address behind a Service.
type Endpoint struct {
	Addr     netip.Addr
	Node     string // empty if the slice does not say
	Ready    bool
	Draining bool // terminating, but still serving
	Hinted   bool // kube-proxy may keep it for nearby clients
}

// A HostPort leads from a port of a node to one of its Pods.
type HostPort struct {
	Pod            string     // namespace/name
	Addr           netip.Addr // invalid for all the node's addresses; unspecified for all of one family
	Protocol       Protocol
	Number, Target uint16
}
