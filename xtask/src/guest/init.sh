#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process: mounts the host's files, runs the job among them, and reports its status.
/bin/busybox --install -s /bin
set -e
trap 'poweroff -f' EXIT

for module in /modules/*; do
    insmod "$module"
done
mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /host
mount -t proc proc /host/proc
mount -t sysfs sys /host/sys
mount -t devtmpfs dev /host/dev
mkdir /host/dev/shm
mount -t tmpfs shm /host/dev/shm
mount -t tmpfs run /host/run
ln -s /proc/self/fd /host/dev/fd
cp /job.sh /job.words /host/run

# The first serial port is the kernel's console, and the second is the host's standard output.
stty -F /host/dev/ttyS1 raw
# A process can make a user namespace only if its root is that of its mount namespace.
cd /host
mount --move . /
status=0
chroot . /bin/bash /run/job.sh <dev/null >dev/ttyS1 2>&1 || status=$?
echo "guest-exit-status $status"
