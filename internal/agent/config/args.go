package config

import (
	"fmt"
	"slices"
	"strings"
)

// argsVariable has the flags for Weave Net's router.
const argsVariable = "EXTRA_ARGS"

const passwordInArgs = "%.100q has a password, where all who can read the DaemonSet see it; put it in the Secret weave-passwd instead"

// A flag is one in EXTRA_ARGS: its name without dashes, and the words that follow it.
type flag struct{ name, value string }

func parseFlags(args string) (flags []flag) {
	for word := range strings.FieldsSeq(strings.NewReplacer(`"`, "", `'`, "").Replace(args)) {
		if strings.HasPrefix(word, "-") {
			name, value, _ := strings.Cut(strings.TrimLeft(word, "-"), "=")
			flags = append(flags, flag{strings.ToLower(name), value})
		} else if last := len(flags) - 1; last >= 0 {
			flags[last].value = strings.TrimSpace(flags[last].value + " " + word)
		}
	}
	return flags
}

// hasPasswordFlag reports whether the arguments have something like --password.
func hasPasswordFlag(args string) bool {
	return slices.ContainsFunc(parseFlags(args), func(f flag) bool { return passwordWord.MatchString(lettersOf(f.name)) })
}

// variableOrFlag returns a setting that Weave Net took as a flag, and where it was given. Of repeated flags the last counts.
func (e *environment) variableOrFlag(name, flagName string) (source, value string) {
	source, value = name, e.get(name)
	e.read["--"+flagName] = true
	for _, f := range slices.Backward(parseFlags(e.get(argsVariable))) {
		if f.name != flagName {
			continue
		}
		if value != "" && !slices.Equal(listItems(value), listItems(f.value)) {
			e.invalid(name, fmt.Sprintf("differs from --%s in %s; remove one of them", flagName, argsVariable))
		}
		return argsVariable + " --" + flagName, f.value
	}
	return source, value
}

// listItems splits a list at commas and spaces, and sorts it.
func listItems(list string) []string {
	return slices.Compact(slices.Sorted(strings.FieldsSeq(strings.ReplaceAll(list, ",", " "))))
}

func (e *environment) noteUnusedFlags() {
	args := e.get(argsVariable)
	if hasPasswordFlag(args) {
		e.errs = append(e.errs, fmt.Errorf(passwordInArgs, argsVariable))
		return
	}
	for _, f := range parseFlags(args) {
		if !e.read["--"+f.name] {
			e.notes = append(e.notes, fmt.Sprintf("%.100q in %s is not supported: only --trusted-subnets and --port have an effect",
				"--"+f.name, argsVariable))
		}
	}
}
