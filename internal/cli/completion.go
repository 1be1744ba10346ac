package cli

import (
	"fmt"

	"github.com/spf13/cobra"
)

// completionCommand replaces cobra's own, which exits with 0 for a shell that it does not know.
func (t *tool) completionCommand() *cobra.Command {
	return &cobra.Command{
		Use:       "completion bash|zsh|fish|powershell",
		Short:     "Print a shell completion script",
		Long:      "The script for bash needs the package bash-completion.",
		Example:   "source <(weave completion bash)\nweave completion fish >~/.config/fish/completions/weave.fish",
		ValidArgs: []string{"bash", "zsh", "fish", "powershell"},
		RunE: func(cmd *cobra.Command, operands []string) error {
			switch operands[0] {
			case "bash":
				return cmd.Root().GenBashCompletionV2(t.stdout, true)
			case "zsh":
				return cmd.Root().GenZshCompletion(t.stdout)
			case "fish":
				return cmd.Root().GenFishCompletion(t.stdout, true)
			case "powershell":
				return cmd.Root().GenPowerShellCompletionWithDesc(t.stdout)
			}
			return usageError{fmt.Errorf("there is no completion for %q, only for bash, zsh, fish and powershell", operands[0])}
		},
	}
}
