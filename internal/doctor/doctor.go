// Package doctor finds out why pods cannot start or reach the network on a node.
package doctor

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"weave-cni/internal/api"
	"weave-cni/internal/cniconf"
	"weave-cni/internal/install"
	"weave-cni/internal/inventory"
	"weave-cni/internal/safefile"
)

// How a check ended.
const (
	OK      = "ok"
	Warning = "warning" // pods work, for now
	Failure = "failure" // pods do not work
	Skipped = "skipped"
)

// A Check is the outcome of examining one part of the node.
type Check struct {
	Name     string    `json:"name"`
	Status   string    `json:"status"`
	Summary  string    `json:"summary"`
	Findings []Finding `json:"findings"`
	Advice   []Advice  `json:"advice,omitempty"`
}

// Advice is something that would be better, where nothing is wrong.
type Advice struct {
	Text   string `json:"text"`
	Remedy string `json:"remedy"` // a command
}

// A Finding is one thing that is wrong.
type Finding struct {
	Severity string `json:"severity"`
	Symptom  string `json:"symptom"` // in the runtime's words, where it has any
	Cause    string `json:"cause"`
	Remedy   string `json:"remedy"` // a command

	repair func() ([]string, error) // what --fix runs, or nil if no repair is safe; returns its changes
}

// Healthy reports whether pods can start and reach the network.
func Healthy(checks []Check) bool {
	return !slices.ContainsFunc(checks, func(c Check) bool { return c.Status == Failure })
}

type exam struct {
	*inventory.Inventory
	program  string       // the name that the operator ran this tool by
	implied  cniconf.Dirs // the directories that this tool uses with no flags
	findings []Finding
	advice   []Advice
	// attachments caches the list for all the checks, since making it enters every pod's namespace.
	attachments func() ([]inventory.Attachment, error)
	// bridgeIsShared reports whether the pods' bridge leads to other machines too.
	bridgeIsShared func() bool
	borrower       string // the plugin that uses weave-ipam, if no configuration uses weave-net
}

func newExam(inv *inventory.Inventory, program string) *exam {
	implied := install.FindDirs(cniconf.Dirs{}, inv.Runtimes)
	inv, borrower := asBorrower(inv)
	return &exam{
		Inventory: inv, program: program, implied: implied, attachments: sync.OnceValues(inv.Attachments), borrower: borrower,
		bridgeIsShared: func() bool { return inv.Node.IsShared(inv.Network.Bridge) },
	}
}

// Examine runs the checks, and changes nothing. program is this tool's name, for the commands in remedies.
func Examine(inv *inventory.Inventory, program string) (checks []Check) {
	e := newExam(inv, program)
	agent, err := api.FetchProbed()
	if agent.Move.IsUnderWay() { // the other checks would take the old network for a fault, and --fix would undo its work
		return []Check{e.run("cluster", func() (string, error) { return e.checkCluster(agent, err), nil })}
	}
	for _, check := range []struct {
		name        string
		needNetwork bool
		run         func() (summary string, err error)
	}{
		{"plugins", false, e.checkPlugins},
		{"configuration", false, e.checkConfiguration},
		{"runtime", false, e.checkRuntimes},
		{"routes", true, e.checkRoutes},
		{"addresses", true, e.checkAddresses},
		{"leases", true, e.checkLeases},
		{"managers", true, e.checkManagers},
		{"node", true, e.checkNode},
		{"firewall", true, e.checkFirewall},
		{"hostports", true, e.checkHostPorts},
		{"mtu", true, e.checkMTU},
		{"neighbours", false, e.checkNeighbours},
		{"leftovers", false, e.checkLeftovers},
	} {
		switch {
		case check.needNetwork && e.NetworkErr != nil:
			checks = append(checks, skip(check.name, "the configuration is invalid"))
		case check.needNetwork && e.borrower != "" && check.name != "addresses" && check.name != "leases":
			checks = append(checks, e.leaveToBorrower(check.name))
		default:
			checks = append(checks, e.run(check.name, check.run))
		}
	}
	if e.Settings.Cluster || err == nil {
		checks = append(checks, e.run("cluster", func() (string, error) {
			summary := e.checkCluster(agent, err)
			if !agent.Ready {
				e.checkWireGuardGo()
			}
			return summary, nil
		}))
	}
	return checks
}

// CheckSurroundings finds the problems that an install cannot fix: in the runtimes' settings, the host's routes and its network managers.
func CheckSurroundings(inv *inventory.Inventory, program string) []Finding {
	e := newExam(inv, program)
	if e.borrower != "" {
		return e.run("runtime", e.checkRuntimes).Findings
	}
	return slices.Concat(e.run("runtime", e.checkRuntimes).Findings, e.run("routes", e.checkRoutes).Findings,
		e.run("managers", e.checkManagers).Findings)
}

// Probe attaches scratch pods, and sends packets. It is skipped if a check of this node has failed,
// since its ADD would then repair the node without --fix.
func Probe(inv *inventory.Inventory, program string, checks []Check) Check {
	if tallyOf(checks).others {
		return skip("probe", "fix the failures above first")
	}
	if agent, _ := api.Fetch(); agent.Move.IsUnderWay() {
		return skip("probe", api.NetworkTitle(agent.Move.From)+" still attaches the pods")
	}
	e := newExam(inv, program)
	if e.borrower != "" {
		return e.leaveToBorrower("probe")
	}
	return e.run("probe", e.probe)
}

// Repair applies the safe repairs of the findings, and returns what it did.
func Repair(checks []Check) (done []string, errs []error) {
	for _, check := range checks {
		for _, finding := range check.Findings {
			if finding.repair == nil {
				continue
			}
			changes, err := finding.repair()
			done = append(done, changes...)
			if err != nil {
				errs = append(errs, err)
			}
		}
	}
	return done, errs
}

func skip(name, why string) Check {
	return Check{Name: name, Status: Skipped, Summary: why, Findings: []Finding{}}
}

func (e *exam) run(name string, check func() (string, error)) Check {
	e.findings, e.advice = []Finding{}, nil
	summary, err := check()
	if err != nil {
		e.fail("this check could not run", err.Error(), remedyFor(err, e.runAgain()))
	}
	status := OK
	for _, finding := range e.findings {
		if status != Failure {
			status = finding.Severity
		}
	}
	return Check{name, status, summary, e.findings, e.advice}
}

// report adds a finding to the running check. Of those with the same cause, the check keeps the first failure, or else the first.
func (e *exam) report(f Finding) {
	i := slices.IndexFunc(e.findings, func(old Finding) bool { return old.Cause == f.Cause })
	if i < 0 {
		e.findings = append(e.findings, f)
	} else if f.Severity == Failure && e.findings[i].Severity != Failure {
		e.findings[i] = f
	}
}

func (e *exam) fail(symptom, cause, remedy string) {
	e.report(Finding{Failure, symptom, cause, remedy, nil})
}
func (e *exam) warn(symptom, cause, remedy string) {
	e.report(Finding{Warning, symptom, cause, remedy, nil})
}

func (e *exam) advise(text, remedy string) { e.advice = append(e.advice, Advice{text, remedy}) }

// command returns a command line for this tool, for the directories under examination.
func (e *exam) command(words string) string { return commandLine(e.program, words, e.Dirs, e.implied) }

func (e *exam) runAgain() string { return e.command("doctor") + "   # once the cause is fixed" }

// commandLine leaves out a flag only if its directory is the default, and is implied on this node too.
func commandLine(program, words string, dirs, implied cniconf.Dirs) string {
	command := quote(program) + " " + words
	if dirs.Bin != cniconf.DefaultBinDir || dirs.Bin != implied.Bin {
		command += " --bin-dir " + quote(dirs.Bin)
	}
	if dirs.Conf != cniconf.DefaultConfDir || dirs.Conf != implied.Conf {
		command += " --conf-dir " + quote(dirs.Conf)
	}
	return command
}

// quote makes a word safe to paste into a shell.
func quote(word string) string {
	if !strings.ContainsAny(word, " \t\n!\"#$&'()*;<>?[\\]^`{|}~") {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

func remedyFor(err error, otherwise string) string {
	if unsafe, ok := errors.AsType[*safefile.NotPrivateError](err); ok {
		return fmt.Sprintf("chown root %[1]s && chmod go-w %[1]s", quote(unsafe.Path))
	}
	return otherwise
}

func edit(path string) string { return "${EDITOR:-vi} " + quote(path) }

// repaired returns the result of a one-step repair: err, or else the message as its only change.
func repaired(err error, format string, args ...any) ([]string, error) {
	if err != nil {
		return nil, err
	}
	return []string{fmt.Sprintf(format, args...)}, nil
}
