package policy

import (
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"weave-cni/internal/agent/cluster"
)

// A Question is a connection to explain, as the user named it.
type Question struct {
	from, to reference
	port     askedPort
}

// A reference is an address or a name. One that is neither has only its text.
type reference struct {
	text            string
	addr            netip.Addr
	namespace, name string
	isService       bool // its form says so; otherwise a name is a Pod's first
}

// An askedPort has a Number or a Name.
type askedPort struct {
	cluster.NamedPort
	anyProtocol bool // none was given, so Protocol is the default
}

// ParseQuestion ignores letter case and stray spaces. The port is a number or a name, with /PROTOCOL if it is not TCP.
func ParseQuestion(from, to, port string) (Question, error) {
	asked, err := parsePort(port)
	return Question{parseReference(from), parseReference(to), asked}, err
}

// clean leaves out spaces around the text and its slashes.
func clean(text string) string {
	parts := strings.Split(strings.ToLower(text), "/")
	for i := range parts {
		parts[i] = strings.TrimSpace(parts[i])
	}
	return strings.Join(parts, "/")
}

func parseReference(text string) reference {
	r := reference{text: clean(text)}
	path, labels := strings.Split(r.text, "/"), strings.Split(strings.TrimSuffix(strings.TrimSuffix(r.text, "."), ".cluster.local"), ".")
	switch addr, err := netip.ParseAddr(r.text); {
	case err == nil:
		r.addr = addr.Unmap().WithZone("")
	case len(path) == 2:
		r.namespace, r.name = path[0], path[1]
	case len(path) == 3 && (path[0] == "svc" || path[0] == "service"):
		r.namespace, r.name, r.isService = path[1], path[2], true
	case len(labels) == 3 && labels[2] == "svc":
		r.namespace, r.name, r.isService = labels[1], labels[0], true
	}
	return r
}

func parsePort(text string) (askedPort, error) {
	name, protocol, given := strings.Cut(clean(text), "/")
	port := askedPort{cluster.NamedPort{Protocol: cluster.TCP}, !given}
	if protocol = strings.ToUpper(protocol); given {
		port.Protocol = cluster.Protocols[protocol]
	}
	switch number, err := strconv.ParseUint(name, 10, 16); {
	case port.Protocol == 0:
		return port, fmt.Errorf("the protocol %.64q must be TCP, UDP or SCTP", protocol)
	case err == nil && number > 0:
		port.Number = uint16(number)
	case strings.Trim(name, "0123456789") == "":
		return port, fmt.Errorf("the port %.64q must be a number from 1 to 65535, or a name", name)
	default:
		port.Name = name
	}
	return port, nil
}

func protocolName(protocol cluster.Protocol) string {
	for name, number := range cluster.Protocols {
		if number == protocol {
			return name
		}
	}
	return strconv.Itoa(int(protocol))
}

// Searches returns what [World.Explain] needs to know from the API about each end, or nil if it needs nothing.
func (w *World) Searches(q Question) (from, to *cluster.Search) {
	x := newExplainer(w, Facts{})
	if e, known := x.lookUp(q.from); !known || !e.inCluster() {
		from = q.from.search()
	}
	to = q.to.search()
	switch e, known := x.lookUp(q.to); {
	case to == nil:
	case known && !q.to.addr.IsValid():
		to.Optional = true
	case e.pod != nil:
		to = nil
	default:
		to.Endpoints, to.Port = true, q.port.Number
		if e.node != nil {
			to.Node = e.node.Name
		}
	}
	return from, to
}

var dnsLabel = regexp.MustCompile(`^[a-z0-9][-a-z0-9]{0,62}$`)

// search returns nil for a name that no Service can have.
func (r reference) search() *cluster.Search {
	if !r.addr.IsValid() && (!dnsLabel.MatchString(r.namespace) || !dnsLabel.MatchString(r.name)) {
		return nil
	}
	return &cluster.Search{Namespace: r.namespace, Name: r.name, Addr: r.addr}
}

// ofPod resolves a name among the ports of the end's pod.
func (p askedPort) ofPod(to end) (cluster.NamedPort, error) {
	if p.Name == "" {
		return p.NamedPort, nil
	}
	if to.pod != nil {
		for _, named := range to.pod.Ports {
			if named.Name == p.Name && named.Protocol == p.Protocol {
				return named, nil
			}
		}
	}
	return p.NamedPort, fmt.Errorf("the port %.64q must be a number from 1 to 65535, or the name of a %s port of %s",
		p.Name, protocolName(p.Protocol), to)
}

// ofService needs no protocol with a name, which is unique in a Service.
func (p askedPort) ofService(s *cluster.Service) (cluster.ServicePort, error) {
	for _, port := range s.Ports {
		byName := p.Name != "" && p.Name == port.Name
		if (byName && p.anyProtocol) || (port.Protocol == p.Protocol && (byName || port.Number == p.Number)) {
			return port, nil
		}
	}
	var has []string
	for _, port := range s.Ports {
		has = append(has, strings.TrimSuffix(fmt.Sprintf("%d/%s (%s)", port.Number, protocolName(port.Protocol), port.Name), " ()"))
	}
	if has == nil {
		has = []string{"none"}
	}
	return cluster.ServicePort{}, fmt.Errorf("the Service %s has no port %s; it has %s", s, p, strings.Join(has, ", "))
}

func (p askedPort) String() string {
	switch {
	case p.Name == "":
		return fmt.Sprintf("%d/%s", p.Number, protocolName(p.Protocol))
	case p.anyProtocol:
		return fmt.Sprintf("%.64q", p.Name)
	}
	return fmt.Sprintf("%.64q for %s", p.Name, protocolName(p.Protocol))
}
