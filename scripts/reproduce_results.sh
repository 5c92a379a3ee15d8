#!/usr/bin/env bash
# The whole experiment behind results/, on real images. It does only the runs that have no record there yet, so it
# can be stopped and started again. Options go to every table: --shard 1/2 for one of two cores, --results DIR to
# start from nothing.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

measure() { (reproduce "$@" --keep-records); }

# The papers' central claims come first, and the smallest gains last.
for table in bdig6 ganet4 bdig2 bdig7 ganet7 ganet1 bdig3 ganet5 bdig5 bdig4 ganet6; do
    measure "$table" --data hit-uav --profile cpu --folds 4 --seeds 2 --more-seeds 4 "$@"
done
# The tables about a second data set, car parks, and fog. Each of the 7 sequences is a fold.
for table in ganet5 bdig8 ganet2 ganet3 ganet7; do
    measure "$table" --data aerial-cars --profile cpu --folds 7 --more-seeds 2 "$@"
done
# The central claims again, at the papers' widths.
measure bdig6 --data hit-uav --profile wide --folds 4 --only setting-r --only bdig "$@"
measure ganet4 --data hit-uav --profile wide --folds 4 --only ganet-baseline --only ganet "$@"
