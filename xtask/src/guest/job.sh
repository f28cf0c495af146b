#!/bin/bash
# Sets up the guest's devices and runs the command. job.words holds the two search paths, the directory and the command.
set -euo pipefail
mapfile -d '' words </run/job.words
export PATH=${words[0]}:/usr/sbin:/sbin TMPDIR=/run HOME=/run LD_LIBRARY_PATH=${words[1]}
# The output is a serial port, which programs would take for a terminal with colours.
export TERM=dumb

ulimit -l unlimited
echo 64 >/proc/sys/vm/nr_hugepages
ip link set lo up
ip link add roce0 type dummy
ip address add 127.77.0.1/24 dev roce0
# Room for the largest RoCE packet, of 4096 bytes, and its headers.
ip link set roce0 mtu 4200 up
rdma link add rxe0 type rxe netdev roce0
# As XPMEM's udev rule does.
[[ ! -e /dev/xpmem ]] || chmod 666 /dev/xpmem

cd "${words[2]}"
exec -- "${words[@]:3}"
