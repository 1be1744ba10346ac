package doctor

import (
	"fmt"
	"slices"
	"strings"
)

// remedy exempts the pods from the firewall. It never reloads the firewall, which would remove portmap's rules.
func (c *culprit) remedy(links []podLink) string {
	if c.Hook == "postrouting" || c.Family == "bridge" { // these rules do not see the bridge's name
		return fmt.Sprintf("nft --handle list chain %s %s %s   # then delete or narrow that rule", c.Family, quote(c.Table), quote(c.Chain))
	}
	var commands, notes []string
	for _, link := range links {
		commands = append(commands, c.exempt(link)...)
		if link.shared && len(link.pods) == 0 {
			notes = append(notes, fmt.Sprintf("%s is the pods' addresses, and none of the other machines' on %s", unknownRange, link.name))
		}
	}
	if c.manager() == "" {
		notes = append(notes, "and add the same to the file that the firewall is loaded from")
	}
	return strings.TrimSuffix(strings.Join(commands, " && ")+"   # "+strings.Join(notes, "; "), "   # ")
}

func (c *culprit) exempt(link podLink) []string {
	sources := slices.Compact(append(link.sources(false), link.sources(true)...))
	switch manager := c.manager(); {
	case manager == "firewalld":
		trust := "--zone=trusted --change-interface=" + quote(link.name)
		if link.shared {
			trust = "--zone=trusted --add-source=" + strings.Join(sources, " --add-source=")
		}
		return []string{"firewall-cmd " + trust, "firewall-cmd --permanent " + trust}
	case manager == "ufw":
		allow := map[string]string{"input": "ufw", "forward": "ufw route"}[c.Hook] + " prepend allow in on " + quote(link.name)
		if !link.shared {
			return []string{allow}
		}
		for i, source := range sources {
			sources[i] = allow + " from " + source
		}
		return sources
	case c.program != "":
		return c.exemptInIPTables(link)
	}
	return []string{c.exemptInNFTables(link)}
}

func (c *culprit) exemptInIPTables(link podLink) (commands []string) {
	from, to := "-i "+quote(link.name), "-o "+quote(link.name)
	if link.shared {
		pods := strings.Join(link.sources(strings.HasPrefix(c.program, "ip6")), ",")
		if pods == "" { // pods that are older than the configuration have this family
			pods = unknownRange
		}
		from, to = from+" -s "+pods, to+" -d "+pods
	}
	matches := []string{from}
	switch c.Hook {
	case "output":
		matches = []string{to}
	case "forward":
		matches = append(matches, to+" -m conntrack --ctstate RELATED,ESTABLISHED,DNAT")
	}
	for _, match := range matches {
		commands = append(commands, strings.TrimSuffix(c.program+" -t "+c.Table, " -t filter")+" -I "+c.BaseChain+" "+match+" -j ACCEPT")
	}
	return commands
}

func (c *culprit) exemptInNFTables(link podLink) string {
	var rules []string
	insert := func(source, destination string) {
		from, to := fmt.Sprintf("iifname %q%s", link.name, source), fmt.Sprintf("oifname %q%s", link.name, destination)
		matches := []string{from}
		switch c.Hook {
		case "output":
			matches = []string{to}
		case "forward":
			matches = append(matches, to+" ct state established,related", to+" ct status dnat")
		}
		for _, match := range matches {
			rules = append(rules, fmt.Sprintf("insert rule %s %s %s %s accept", c.Family, c.Table, c.BaseChain, match))
		}
	}
	if !link.shared {
		insert("", "")
	}
	for _, family := range []string{"ip", "ip6"} {
		if pods := strings.Join(link.sources(family == "ip6"), ", "); pods != "" && (c.Family == family || c.Family == "inet") {
			insert(fmt.Sprintf(" %s saddr { %s }", family, pods), fmt.Sprintf(" %s daddr { %s }", family, pods))
		}
	}
	return "nft " + quote(strings.Join(rules, "; "))
}
