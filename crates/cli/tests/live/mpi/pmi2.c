/* Each rank reads what the next has put, through Slurm's own client of PMI-2. */
#include <slurm/pmi2.h>
#include <stdio.h>

int main(void) {
    int spawned, size, rank, app, length, found;
    char job[64], key[32], value[64], mapping[64];
    if (PMI2_Init(&spawned, &size, &rank, &app) || PMI2_Job_GetId(job, sizeof job)) return 1;
    sprintf(key, "of%d", rank);
    sprintf(value, "a;b=%d", rank);
    if (PMI2_KVS_Put(key, value) || PMI2_KVS_Fence()) return 2;
    sprintf(key, "of%d", (rank + 1) % size);
    if (PMI2_KVS_Get(job, PMI2_ID_NULL, key, value, sizeof value, &length)) return 3;
    if (PMI2_Info_GetJobAttr("PMI_process_mapping", mapping, sizeof mapping, &found)) return 4;
    printf("%d %s %s\n", rank, value, mapping);
    return PMI2_Finalize();
}
