#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# What via stat says of a ring of waiting ranks on two hosts.
# Run as: scripts/hosts tests/tools/stat.sh VIA LAUNCHER...
# shellcheck source=tests/tools/common.sh
. "$(dirname "$0")/common.sh"

# Ranks that wait alike share a line, and what a remote shell prints by itself does no harm.
mkdir bin
cat >bin/ssh <<'END'
#!/bin/bash
printf 'Welcome'
for rank in 0 1 2 3 5; do
	printf '\nprocess\tpid=1%s\thost=far\njob\trank=%s\nendpoint\taddress=a:%s\n' $rank $rank $rank
	printf 'posted\tkind=message\tsource=any\twaited_ms=9000\n'
	[ $rank = 0 ] || printf 'posted\tkind=tagged\ttag=0x1\tsource=8\tname=a:0\twaited_ms=2000\n'
	echo end
done
END
chmod +x bin/ssh
PATH=$PWD/bin:$PATH "$via" stat --hosts far >output
diff - output <<'END'
rank 0 (far, pid 10) has kept others waiting, with no long wait in via
ranks 1-3, 5 have waited 2.0 s to receive tag 0x1 from rank 0 (far)
4 of 5 processes waited for a second or more. --full shows endpoints, peers and queues.
END

cat >expected <<'END'
A cycle of 4: rank 0 (host1) waits for rank 3 (host2), which waits for rank 2 (host1), which waits for rank 1 (host2), which waits for rank 0 (host1)
rank 0 (host1, pid N) has waited T s to receive tag 0x7 from rank 3 (host2) (3 times)
rank 1 (host2, pid N) has waited T s to receive tag 0x7 from rank 0 (host1)
rank 1 (host2, pid N) has been sent tag 0x2a (42) by rank 0 (host1), which would match but for its tag
rank 2 (host1, pid N) has waited T s to send tag 0x9 (1048576 bytes) to rank 1 (host2), which has not matched it
rank 3 (host2, pid N) has waited T s to receive tag 0x7 from rank 2 (host1)
rank 1 (host2, pid N) has been sent tag 0x9 by rank 2 (host1), with no receive for it
4 of 4 processes waited for a second or more. --full shows endpoints, peers and queues.
END

for launcher in "${@:2}"; do
	echo "$launcher"
	options=(-n 4)
	[[ $launcher != *mpirun* ]] || options+=(--host 'host1:2,host2:2' --map-by node --bind-to none)
	compile "$launcher" stuck
	"$via" run "$launcher" "${options[@]}" ./stuck >errors 2>&1 &
	for _ in {1..300}; do
		"$via" stat --hosts "$HOSTS" 2>&1 |
			sed -E 's/pid [0-9]+/pid N/; s/waited [0-9.]+ s/waited T s/' >output || true
		if cmp -s expected output; then break; fi
		kill -0 $!
		sleep 0.2
	done
	diff expected output

	# A host that is named twice counts once, and one that is missing hides no other.
	status=0
	"$via" stat --hosts 'host1:2, host2,10.99.0.2,host3' >output 2>&1 || status=$?
	[ $status = 1 ]
	grep -q '^via: no answer from host3: ' output
	grep -q '^4 of 4 ' output
	"$via" stat >output
	grep -q '^rank 0 .* from 10.99.0.2:' output
	"$via" stat --hosts host2 --full >output
	[ "$(grep -c '^process [0-9]* on host2, rank [13]$' output)" = 2 ]

	kill $!
	wait $! 2>/dev/null || true
	for _ in {1..300}; do
		[[ $("$via" stat --hosts "$HOSTS" 2>&1) != 'No process'* ]] || break
		sleep 0.1
	done
done
