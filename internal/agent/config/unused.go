package config

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"weave-cni/internal/usertext"
)

// unused are Weave Net's other variables, and why they have no effect.
var unused = [...][2]string{
	{"CHECKPOINT_DISABLE", "is not needed: there is no version check and no telemetry"},
	{"CONN_LIMIT", "is not needed: nodes hold no connections to each other, so their number has no limit"},
	{"DB_PREFIX", "is not needed: the Kubernetes API records who has which addresses"},
	{"INIT_CONTAINER", "is not needed: the agent installs the plugin itself"},
	{"IPALLOC_INIT", "is not needed: the Kubernetes API settles who has which addresses, with no quorum"},
	{"KUBE_PEERS", "is not needed: the peers are always the cluster's Nodes"},
	{"WEAVE_CNI_PLUGIN_DIR", "is not supported: change the hostPath of the volume cni-bin"},
	{"WEAVE_DEBUG", "is not needed: there are no start-up scripts to trace; run weave doctor"},
	{"WEAVE_EXPOSE_IP", "is not supported: the bridge's address comes from the node's first block"},
	{"WEAVE_NO_FASTDP", "is not supported: packets take the kernel's tunnels wherever it has them"},
	{"WEAVE_VERSION", "is not needed: the plugin is installed under its own version"},
}

// noteUnused must run after all the variables have been read, since it takes their names for the right spellings.
func (e *environment) noteUnused() {
	for _, variable := range unused {
		if _, set := e.values[variable[0]]; set {
			e.notes = append(e.notes, variable[0]+" "+variable[1])
		}
		e.read[variable[0]] = true
	}
	e.noteUnusedFlags()
	known := slices.Sorted(maps.Keys(e.read))
	for _, name := range slices.Sorted(maps.Keys(e.values)) {
		if e.read[name] || serviceVariable.MatchString(name) {
			continue
		}
		switch meant, letters := meantName(name, known), lettersOf(name); {
		case meant == passwordVariable && e.values[name] != "":
			e.errs = append(e.errs, fmt.Errorf("%.100q looks like %s or %s, misspelt, and would have no effect; correct it, or remove it",
				name, passwordVariable, previousVariable))
		case meant == argsVariable && hasPasswordFlag(e.values[name]):
			e.errs = append(e.errs, fmt.Errorf(passwordInArgs, name))
		case meant != "":
			e.notes = append(e.notes, fmt.Sprintf("%.100q is unknown, and has no effect; is it %s, misspelt?", name, meant))
		case strings.HasPrefix(letters, "WEAVE") || strings.HasPrefix(letters, "IPALLOC"):
			e.notes = append(e.notes, fmt.Sprintf("%.100q is unknown, and has no effect; is it misspelt?", name))
		}
	}
}

var (
	// serviceVariable matches the variables that the kubelet adds for each Service.
	serviceVariable = regexp.MustCompile(`_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT(_\d+_\w+)?)$`)
	// passwordWord matches the letters of the word, its abbreviations, and most slips in typing them.
	passwordWord = regexp.MustCompile(`PASS|PA?SW|PSA|APSS|PWD|SECRET`)
)

// meantName returns the known name that name is a misspelling of, or "".
func meantName(name string, known []string) string {
	letters := lettersOf(name)
	if at := passwordWord.FindStringIndex(letters); at != nil {
		owner := strings.TrimSuffix(letters[:at[0]], "NET")
		if (owner == "" && strings.HasPrefix(letters, "PASSW")) || strings.Contains(owner, "WEAVE") || usertext.Resembles(owner, "WEAVE") {
			return passwordVariable
		}
	}
	i := slices.IndexFunc(known, func(k string) bool { return lettersOf(k) == letters })
	if i < 0 {
		i = slices.IndexFunc(known, func(k string) bool { return usertext.Resembles(letters, lettersOf(k)) })
	}
	if i < 0 {
		return ""
	}
	return known[i]
}

// lettersOf drops letter case and separators.
func lettersOf(name string) string {
	return strings.Join(strings.FieldsFunc(strings.ToUpper(name), func(r rune) bool { return !unicode.IsLetter(r) }), "")
}
