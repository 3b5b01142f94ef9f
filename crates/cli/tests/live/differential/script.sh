# A line that begins with + only sets things up. `user` and `stranger` run a command as daemon and as nobody.
# A filter on a line leaves out a difference that docs/reference/commands.md lists.

# The empty cluster
sinfo
sinfo -l
sinfo -Nl -p batch | sed 's/  a100 none/(null) none/'
sinfo -s
sinfo -p debug -o '%P|%a|%l|%L|%D|%t|%N|%c|%m|%G|%C|%F'
sinfo -O NodeList:12,CPUs:6,Memory:.8,StateLong:.10 -e
sinfo --json | pick '[{key: node[key] for key in "name cpus gres state state_flags partitions real_memory tres idle_cpus".split()} for node in all["nodes"]]'
squeue
scontrol show job
scontrol show partition debug
scontrol -o show partition batch | sed 's/DefMemPer[^ ]*//'
scontrol show partition nope
scontrol show node n9
scontrol show reservation
scontrol show hostnames 'r[1-2]n[08-10]'
scontrol show hostlist n1,n2,n3,n7
scontrol show config | grep -E '^(ClusterName|KillWait|MinJobAge|PriorityType|PriorityWeightQOS) '

# Accounts
+sacctmgr -i add account science Description='All science' Organization=uni
+sacctmgr -i add account physics,chem parent=science fairshare=10
+sacctmgr -i add user daemon account=physics
+sacctmgr -i add user daemon account=chem fairshare=5
+sacctmgr -i add user bin account=chem adminlevel=operator MaxJobs=2
+sacctmgr -i add qos high priority=100 MaxJobsPerUser=1 MaxWall=1:00:00 MaxTRESPerUser=cpu=4,gres/gpu=1 MaxSubmitJobsPerUser=2
+sacctmgr -i add qos low GrpJobs=3 GrpTRESMins=cpu=100
+sacctmgr -i modify qos high set preempt=low
+sacctmgr -i modify account physics set qos+=high
+sacctmgr -i modify account physics set GrpTRESMins=cpu=90000 MaxWall=2:00:00
sacctmgr -i modify user daemon where account=chem set MaxSubmitJobs=2 GrpTRES=cpu=2
sacctmgr -i modify qos low set priority=10
sacctmgr -i add account physics
sacctmgr -i modify account nope set fairshare=1
sacctmgr -i add account gone >/dev/null && sacctmgr -i delete account gone
sacctmgr -i delete account gone
sacctmgr list account
sacctmgr list user
sacctmgr list assoc
sacctmgr -P list qos
sacctmgr show qos high format=name,priority,maxwall,maxtresperuser%30,maxjobspu
sacctmgr -s list user daemon | sort
sacctmgr -P -s list account physics
sacctmgr list assoc tree format=account,user,share,parentname
sacctmgr -nP list assoc user=daemon account=chem format=account,grptres,maxsubmit
sacctmgr list assoc format=bogus
sshare -a -o Account,User,RawShares,RawUsage
sshare -nP -U -u daemon -o Account,User,NormShares
user sshare -U --format Account%12 --noheader

# Refusals
sbatch -t abc --wrap true
sbatch -p nope --wrap true
sbatch -w n9 --wrap true
sbatch -C nope --wrap true
sbatch -L solver:3 --wrap true
sbatch --reservation nope --wrap true
user sbatch -A nope --wrap true
user sbatch -q low --wrap true
stranger sbatch --wrap true
user sbatch -J toolarge -c 9 -t 10 --wrap true
scancel
scancel 79999
squeue -j 79999
scontrol show job 79999
scontrol hold 79999
sacct -j 79999

# Jobs that end
+ok=$(user sbatch --parsable -J 'a|b' -t 5 -w n1 --comment note --wrap 'echo $SLURM_JOB_NAME $SLURM_JOB_ACCOUNT $SLURM_JOB_QOS')
+bad=$(user sbatch --parsable -J a-long-name-to-cut -t 5 -w n[1-2] -N2 -c2 --mem 200 --gres gpu:a100:1 --wrap 'srun -n2 -c2 true; srun -n1 -N1 -c2 -w n2 false; exit 3')
+await 2 "sacct -nXP -j $ok,$bad -o End,Partition | grep -c 'T.*batch'"
cat slurm-$ok.out
user sbatch -W -t 5 -w n1 --wrap 'exit 4'
user srun -t 5 -w n[2-3] -N2 -l sh -c 'echo $SLURMD_NODENAME $SLURM_PROCID $SLURM_NTASKS' 2>/dev/null | sort
user srun -Q -t 5 -w n1 sh -c 'exit 5' 2>/dev/null
user salloc -Q -t 5 -w n[1-2] -n3 sh -c 'echo $SLURM_JOB_NODELIST $SLURM_NTASKS'
sacct -j $ok,$bad
sacct -j $ok,$bad -P
sacct -j $ok -p -X -n -o jobname,comment,state
sacct -j $bad -b
sacct -j $bad.1 -P
sacct -j $bad -o JobID%-15,JobName%25,NodeList,NNodes,NTasks,NCPUS,AllocTRES%60,ReqMem,ExitCode,DerivedExitCode
sacct -j $bad -X -o User,Group,UID,GID,Account,QOS,Cluster,Partition,Timelimit,TimelimitRaw,ReqTRES,WorkDir%5,Constraints,Reservation
sacct -j $bad -P -o Submit,Eligible,Start,End,Elapsed,Suspended
sacct -j $bad -P --units=G -o ReqMem,AllocTRES
sacct -j $bad -X -P --delimiter=';' -o ReqCPUS,ReqNodes,AllocNodes,Reason
sacct -j $bad -l | sed -n 1,2p
sacct -j $bad -o ALL | sed -n 1,2p
SLURM_TIME_FORMAT=%s sacct -j $bad -nXP -o Start | grep -c '^[0-9]\{10\}$'
sacct -j $bad --json | pick '[(job["name"], job["account"], job["state"], job["nodes"], job["time"]["limit"], job["required"], job["tres"]) for job in all["jobs"]]' '[(step["step"]["name"], step["state"], step["nodes"]) for step in all["jobs"][0]["steps"]]'
sacct -a -XP --name toolarge -o JobName,State,ExitCode,NodeList,AllocTRES,ReqCPUS
sacct -o bogus 2>/dev/null
squeue -t all -j $ok,$bad -S i
scontrol show job $bad | grep -v 'Priority=\|PreemptEligible\|LastSched\|AllocNode\|SecsPre'
scontrol update JobId=$bad TimeLimit=5

# Every variable of a job, and of its steps' tasks. Those with another value in each run are compared by name.
+only_slurms='SLURM_(CONF|WORKING_CLUSTER|SRUN_COMM_PORT|STEP_LAUNCHER_PORT|SRUN_DEBUG|GET_USER_ENV|JOB_CPUS_PER_NODE_PACK_GROUP_0)=|SLURMD_TRES_BIND='
# The rig's Slurm binds no task, and gives no job a TMPDIR of its own.
+only_ours='SLURM_CPU_BIND_|SLURM_TMPDIR=|CUDA_VISIBLE_DEVICES=$|SLURM_JOB_LICENSES='
+echo "env | grep -E '^(SLURM|CUDA_|TMPDIR|ENVIRONMENT|HOSTNAME)' | grep -vE '^($only_slurms|$only_ours)' | sed -E 's/^(TMPDIR|SLURM_(TASK_PID|SUBMIT_HOST))=.*/\1/'" > show.sh
+variables() { user sbatch -QW -t 5 -o shown $1 --wrap "sh show.sh; srun -l $2 sh show.sh" && sort shown; }
variables '-w n1'
variables '-w n[1-2] -N2 --exclusive' '--gres gpu:2'
variables '-w n1 -n2 -c2 --mem-per-cpu 10' '-n1 -c1'
variables '-w n[1-2] -N2 --ntasks-per-node 2 --mem 100 --gpus-per-node 2'
variables '-w n1 --gpus 2 --cpus-per-gpu 2 --mem-per-gpu 50'
variables '-w n1 -n2 --gpus-per-task 1'
variables '-w n1 --mem 0 -q high -J named -L solver'
user srun -Q -t 5 -w n[1-2] -N2 --mem 50 -l sh show.sh | grep -vE 'SLURM_(DISTRIBUTION|NODE_ALIASES|MEM_PER_NODE)=' | sort
user salloc -Q -t 5 -w n[1-2] -N2 --mem 50 -J shell --exclusive sh show.sh | grep -vE 'SLURM_JOB_(USER|UID|GID)=' | sort

# Jobs that run and wait
+run=$(user sbatch --parsable -J run -t 10 -w n1 -n2 -L solver:2 --wrap 'sleep 600')
+await R "squeue -h -j $run -o %t"
+held=$(user sbatch --parsable -J held -H -p debug --wrap true)
+after=$(user sbatch --parsable -J after -d afterok:$run -t 10 --wrap true)
+never=$(user sbatch --parsable -J never -d afternotok:$ok -t 10 --wrap true)
+later=$(user sbatch --parsable -J later --begin now+1day -t 1-0 -A chem --wrap true)
+seats=$(user sbatch --parsable -J seats -L solver -t 10 --wrap true)
+user sbatch -q high -J first -w n2 --wrap 'sleep 600'
+user sbatch -q high -J second --wrap 'sleep 600'
+await 'DependencyNeverSatisfied,Licenses,QOSMaxJobsPerUserLimit' 'squeue -h -n seats,never,second -o %r | sort | paste -sd ,'
user sbatch -q high --wrap true
squeue -S i
squeue -l -S -i
squeue -h -t PD -S j -o '%j %r %E %q %a %l'
squeue -u daemon -p debug --noheader
squeue -w n2 -o '%.10j|%8u|%T|%N|%C|%D|%m|%b|%W|%v'
squeue -n run,later -S i -O JobID:8,Name:.7,tres-alloc:40,NumTasks:6,Licenses:10,Requeue:3
squeue --start -j $later,$held
squeue -j $later -o %all | cut -d '|' -f 1-15,17-42,44-
squeue -s -j $run
squeue --json | pick 'sorted([(job["name"], job["job_state"], job["state_reason"], job["nodes"], job["cpus"], job["time_limit"], job["licenses"], job["tres_req_str"], job["user_name"], job["memory_per_cpu"]) for job in all["jobs"] if job["name"] in ("run", "held", "later")])'
scontrol show job $held | grep -v 'LastSched\|AllocNode\|SecsPre'
scontrol show licenses
scontrol show node n1 | grep -E 'Gres=|TRES|State|Partitions'
sinfo -N -p batch -o '%N %T %C'
+await 5 "sacct -nXP -j $held,$after,$later,$seats,$run -o State | wc -l"
sacct -j $held,$later,$run -X -o JobName,State,Eligible,Start,End,NodeList,Timelimit,AllocTRES
sacct -a -XP --name run,held,after,later,seats -o JobName,State
sacct -a -XP -s R -o JobName
sacct -a -XP -s F -S now-1hour -E now -o JobName
sacct -a -XP -s CD -o JobName
sacct -XP -u daemon -r batch -N n2 -q high -o JobName

# Changes
scontrol update JobId=$held TimeLimit=20 JobName=renamed Comment=new Partition=batch Nice=5
squeue -j $held -o '%j %l %k %P %y %r'
scontrol update JobId=$run TimeLimit=+5 && squeue -h -j $run -o %l
user scontrol update JobId=$run TimeLimit=100
user scontrol update JobId=$run Partition=debug
scontrol hold $later && squeue -h -j $later -o %r
user scontrol release $later
scontrol requeue $held
scontrol resume $run
user scontrol suspend $run
scontrol suspend $run && squeue -h -j $run -o '%t %T' && scontrol resume $run
stranger scancel $run || echo refused
user scancel -n renamed && user scancel $later $after $never $seats
+await 2 "sacct -nXP -j $held,$seats -o State | grep -c CANCELLED"
sacct -j $held,$seats -X -o JobName,State,Start,End,NodeList,ExitCode
sacct -j $seats -XP -o State
+scancel -u daemon
+await '' 'squeue -h'

# Arrays
+array=$(user sbatch --parsable -J array -a 0-4,6%2 -t 10 -w n1 --wrap 'echo $SLURM_ARRAY_TASK_ID $SLURM_ARRAY_TASK_COUNT; sleep 600')
+await '2 JobArrayTaskLimit' "echo \$(squeue -h -t R | wc -l) \$(squeue -h -t PD -o %r)"
squeue -S t,i
squeue -r -h -S i -o '%i %K %t'
+await '1 6' "cat slurm-${array}_1.out"
scancel ${array}_3 && squeue -h -t PD -o %i
+scancel $array
+await '' 'squeue -h'

# Nodes, partitions and reservations
scontrol update NodeName=n4 State=DRAIN
scontrol update NodeName=n9 State=DRAIN Reason=x
scontrol update NodeName=n4 State=DRAIN Reason='bad disk' && sinfo -R
sinfo -t drain -h -o '%N %T %E'
+scontrol update NodeName=n4 State=RESUME
scontrol update PartitionName=debug State=DRAIN && sinfo -h -p debug -o '%P %a' && sbatch -p debug --wrap true
+scontrol update PartitionName=debug State=UP
scontrol create reservation ReservationName=course StartTime=now Duration=60 Users=daemon Nodes=n3
scontrol create reservation ReservationName=other StartTime=now Duration=60 Users=daemon Nodes=n3
scontrol create reservation StartTime=now+3days Duration=60 Users=root Nodes=ALL Flags=maint,ignore_jobs
scontrol update ReservationName=course Duration=90
scontrol show reservation
sinfo -T
sinfo -h -n n3 -p batch -o '%t %T'
sbatch --reservation course --wrap true
user srun -Q -t 5 --reservation course printenv SLURMD_NODENAME SLURM_JOB_RESERVATION
scontrol delete ReservationName=nope
