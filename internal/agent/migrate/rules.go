package migrate

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"weave-cni/netutil"
)

var (
	weaveNetChain = regexp.MustCompile(`^WEAVE(-CANARY|-EXPOSE|-NPC.*|-IPSEC.*)?$`)
	// weaveNetRule matches Weave Net's rules in the built-in chains, apart from the jumps to its own chains.
	weaveNetRule = regexp.MustCompile(`^-A (` + strings.Join([]string{
		`FORWARD -o weave (.* )?-j NFLOG --nflog-group 86`,
		`FORWARD -o weave -j DROP`,
		`FORWARD -i weave (! )?-o weave -j ACCEPT`,
		`FORWARD -o weave -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT`,
		`INPUT -d 127\.0\.0\.1/32 -p tcp -m tcp --dport 6784 .*-j DROP`,
		`OUTPUT .*--mark 0x20000/0x20000 .*-j DROP`,
	}, "|") + `)$`)
)

// dropsAll is the last rule of Weave Net's policy controller. Left in place, it blocks every new pod.
const dropsAll = "-A FORWARD -o weave -j DROP"

func removeRules() error {
	tables, err := netutil.Tables()
	for _, table := range tables {
		if commands := removals(table); len(commands) > 0 {
			editErr := table.Edit(commands)
			logRemoval("rules in "+table.Program()+" -t "+table.Name, editErr)
			err = errors.Join(err, editErr)
		}
	}
	return err
}

// removals returns the iptables commands that delete Weave Net's rules. It returns none for a table
// with no sure sign of Weave Net, since an operator could have written some of the same rules.
func removals(table netutil.Table) (commands []string) {
	chains := slices.DeleteFunc(table.Chains(), func(name string) bool { return !weaveNetChain.MatchString(name) })
	if len(chains) == 0 && !slices.Contains(table.Lines, dropsAll) {
		return nil
	}
	for _, line := range table.Lines {
		words := strings.Fields(line)
		if len(words) < 4 || words[0] != "-A" || slices.Contains(chains, words[1]) {
			continue
		}
		if jumps := words[len(words)-2] == "-j" && slices.Contains(chains, words[len(words)-1]); jumps || weaveNetRule.MatchString(line) {
			commands = append(commands, "-D"+line[2:])
		}
	}
	for _, verb := range []string{"-F ", "-X "} {
		for _, chain := range chains {
			commands = append(commands, verb+chain)
		}
	}
	return commands
}
