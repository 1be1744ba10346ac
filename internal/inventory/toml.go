package inventory

import "strings"

// stringsInTOML returns the non-empty strings that each key is set to, by the
// last part of its table's name and its own: "cni.bin_dir". That is all we need
// of a runtime's configuration, and a real parser would slow the plugin's start.
func stringsInTOML(text string) map[string][]string {
	values := map[string][]string{}
	table, key, inList := "", "", false
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "#") {
			continue
		}
		if name, isTable := strings.CutPrefix(line, "["); isTable && !inList {
			name, _, _ = strings.Cut(name, "]")
			table = strings.Trim(name[strings.LastIndex(name, ".")+1:], `"' `) + "."
			continue
		}
		if !inList {
			key, line, _ = strings.Cut(line, "=")
			key = table + strings.Trim(key, "\"' \t")
		}
		var found []string
		found, inList = scanTOMLValue(line, inList)
		values[key] = append(values[key], found...)
	}
	return values
}

func scanTOMLValue(rest string, inList bool) (found []string, stillInList bool) {
	for rest != "" && rest[0] != '#' {
		c := rest[0]
		switch rest = rest[1:]; c {
		case '[', ']':
			inList = c == '['
		case '"', '\'':
			var value string
			if value, rest, _ = strings.Cut(rest, string(c)); value != "" {
				found = append(found, value)
			}
		}
	}
	return found, inList
}
