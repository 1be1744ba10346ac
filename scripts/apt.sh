# shellcheck shell=bash
# For the scripts that run apt-get.

# confirm ACTION COMMAND...: say what is about to run. On a terminal, outside CI, fail unless the user agrees.
confirm() {
	local notice answer
	printf -v notice '\n  %s' "${@:2}"
	notice="About to $1, with:$notice"
	if [[ ! -t 0 || ${CI-} == true ]]; then
		echo "$notice" >&2
		return
	fi
	printf '%s\nGo ahead? [y/N] ' "$notice" >&0 # to the terminal, even if the output is redirected
	read -r answer && [[ ${answer,,} =~ ^(y|yes)$ ]]
}

# Wait for any other script of ours that is using apt, which fails rather than waits. The lock lasts until this shell exits.
lock_apt() {
	exec 8<"${BASH_SOURCE[0]}"
	flock 8
}

# unpack_packages DIR PACKAGE...: download Debian packages and unpack them in DIR, which must not exist yet.
unpack_packages() (
	local deb download=(apt-get -qq -o APT::Sandbox::User=root download "${@:2}") update=(apt-get -qq update)
	confirm "download ${*:2}, without installing them" "${download[*]}" || return
	lock_apt
	mkdir "$1" && cd "$1" || return
	if ! "${download[@]}"; then
		if ((EUID != 0)); then
			echo 'The package lists may be out of date. Run "sudo apt-get update", then try again.' >&2
			return 1
		fi
		confirm "update apt's package lists and download again" "${update[*]}" "${download[*]}" || return
		"${update[@]}" || true # one unreachable source fails the update, but need not stop the download
		"${download[@]}" || return
	fi
	for deb in *.deb; do dpkg-deb -x "$deb" . || return; done
	rm ./*.deb
)
