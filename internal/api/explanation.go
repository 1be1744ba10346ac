package api

import (
	"fmt"
	"strings"
)

// An Explanation says what NetworkPolicy does with a connection.
type Explanation struct {
	// Allowed holds only if the connection passes whichever way it goes.
	Allowed  bool   `json:"allowed"`
	From     string `json:"from"`
	To       string `json:"to"`
	Port     int    `json:"port"`
	Protocol string `json:"protocol"`
	// Egress and Ingress repeat those of the first endpoint, if there are any.
	Egress  Verdict `json:"egress"`
	Ingress Verdict `json:"ingress"`
	// PartlyAllowed means that it passes by some ways, and not by others.
	PartlyAllowed bool `json:"partlyAllowed"`
	// Service is the namespace/name of the Service that To leads to.
	Service string `json:"service,omitempty"`
	// Unreachable says why the connection leads nowhere, whatever the policies are.
	Unreachable string `json:"unreachable,omitempty"`
	// Endpoints are where a Service or a host port leads, the denied ones first. The list is bounded, but the counts cover all.
	Endpoints            []Endpoint `json:"endpoints"`
	EndpointCount        int        `json:"endpointCount"`
	AllowedEndpointCount int        `json:"allowedEndpointCount"`
	// Notes help to find a mistake. Warnings are reasons to doubt the verdict.
	Notes    []string `json:"notes"`
	Warnings []string `json:"warnings"`
}

// An Endpoint is one place that a connection may be sent on to, and how it fares there.
type Endpoint struct {
	Allowed bool `json:"allowed"`
	// PartlyAllowed means that it depends on the node that the connection comes in by. The verdicts are then for one that fails.
	PartlyAllowed bool    `json:"partlyAllowed"`
	To            string  `json:"to"`
	Port          int     `json:"port"`
	Egress        Verdict `json:"egress"`
	Ingress       Verdict `json:"ingress"`
}

// A Verdict is one direction of an explanation.
type Verdict struct {
	Allowed bool   `json:"allowed"`
	Reason  string `json:"reason"`
	// Policies are those that allow the connection or, if it is denied, all that isolate the pod.
	Policies []string `json:"policies"`
}

// Outcome is "allowed", "partly allowed" or "denied".
func (e Explanation) Outcome() string { return outcome(e.Allowed, e.PartlyAllowed) }

// Lines puts the explanation in words.
func (e Explanation) Lines() []string {
	lines := []string{fmt.Sprintf("%s: %s -> %s, port %d/%s", e.Outcome(), e.From, e.To, e.Port, e.Protocol)}
	for _, warning := range e.Warnings {
		lines = append(lines, "  warning: "+warning)
	}
	switch {
	case e.Unreachable != "":
		lines = append(lines, "  "+e.Unreachable)
	case len(e.Endpoints) > 0:
		lines = append(lines, e.endpointLines()...)
	default:
		lines = append(lines, "  "+e.Egress.line("egress"), "  "+e.Ingress.line("ingress"))
	}
	for _, note := range e.Notes {
		lines = append(lines, "  note: "+note)
	}
	return lines
}

func (e Explanation) endpointLines() (lines []string) {
	for _, p := range e.Endpoints {
		lines = append(lines, fmt.Sprintf("  %s: endpoint %s, port %d", outcome(p.Allowed, p.PartlyAllowed), p.To, p.Port),
			"    "+p.Egress.line("egress"), "    "+p.Ingress.line("ingress"))
	}
	if e.EndpointCount > 1 {
		total := fmt.Sprintf("  allowed to %d of %d endpoints", e.AllowedEndpointCount, e.EndpointCount)
		if e.EndpointCount > len(e.Endpoints) {
			total += fmt.Sprintf("; %d are shown", len(e.Endpoints))
		}
		lines = append(lines, total)
	}
	return lines
}

func (v Verdict) line(direction string) string {
	text := fmt.Sprintf("%-8s %s: %s", direction, outcome(v.Allowed, false), v.Reason)
	if len(v.Policies) > 0 {
		text += " in " + strings.Join(v.Policies, ", ")
	}
	return text
}

func outcome(allowed, partly bool) string {
	switch {
	case allowed:
		return "allowed"
	case partly:
		return "partly allowed"
	}
	return "denied"
}
