#!/bin/bash
# berm's bash interpreter. It runs in the sandbox, and speaks as kernel.py does, but for
# its requests: each is some assignments, a NUL, the code, and a NUL.

__berm_mark=$BERM_MARK
unset BERM_MARK
exec 203<&3 204>&4 205>&5 3<&- 4>&- 5>&-
shopt -s expand_aliases

while trap : INT && builtin printf '\0%s.\n' "$__berm_mark" >&204 && builtin printf '\0%s.\n' "$__berm_mark" >&205 &&
	IFS= builtin read -r -d '' -u 203 __berm_env && IFS= builtin read -r -d '' -u 203 __berm_code; do
	# A sourced file can be left from a trap, and what it declares is global.
	trap 'return 130 2>/dev/null' INT
	builtin eval "$__berm_env . /dev/fd/206" 206<<<"$__berm_code"
	__berm_status=$?
	if ((__berm_status)); then
		builtin printf '\0%s^{"type":"error","name":"ExitStatus","value":"%d"}\n\0%s$\n' "$__berm_mark" "$__berm_status" "$__berm_mark" >&204
	fi
done
